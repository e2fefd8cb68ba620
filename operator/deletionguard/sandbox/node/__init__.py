"""The node stand-in: a scheduler, a kubelet that runs commands as local processes, and Service routing."""
