"""DeletionGuard holds a Kubernetes deletion until its gates pass, and can bring the data back."""
