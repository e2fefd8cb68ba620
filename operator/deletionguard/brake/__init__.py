"""The brake, which stops a mass deletion: its count, its gate and its actions."""
