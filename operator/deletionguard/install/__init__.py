"""What an installation is made of: CRDs, permissions and policies, and the way it is removed."""
