"""What a replica knows of the cluster, the stores that it writes to, and its work queue."""
