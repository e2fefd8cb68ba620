"""A deletion from its request until it is allowed: the gates, the DELETE webhook and the tenant's copies."""
