"""A local cluster: a real control plane, with stand-ins for the node and the storage."""


class SandboxError(Exception):
    """The sandbox cannot do what was asked. The message says why."""
