"""The operator process, and the work of the replica that holds the Lease."""
