"""What database operators need in order to take restored claims."""
