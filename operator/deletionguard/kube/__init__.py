"""Cluster access. Knows Kubernetes, and nothing of guards."""
