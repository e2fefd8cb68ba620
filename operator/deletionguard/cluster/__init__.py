"""A replica's access to the cluster: its view, kept by watches, and the stores in the vault."""
