"""The hidden command behind the chart's pre-delete hook."""

from deletionguard.cli.options import Cluster, cluster_command


@cluster_command
async def uninstall(cluster: Cluster) -> None:
    """Stop the operator and remove its webhooks and finalizers. `helm uninstall` runs this for you."""
    from deletionguard.install import uninstall

    await uninstall.uninstall(cluster.client, cluster.namespace)
