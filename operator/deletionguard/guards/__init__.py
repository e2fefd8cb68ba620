"""What each guard covers, the finalizers that follow from that, and the guard's status."""
