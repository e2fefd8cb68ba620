"""`release` for Applications and Flux objects, which our webhook holds by name and not by a finalizer."""

from deletionguard.api import names
from deletionguard.api.resources import DEPLOYERS, VALIDATING_WEBHOOKS
from deletionguard.kube.client import Client
from deletionguard.plugin import objects
from deletionguard.plugin.objects import Target


async def release_one(client: Client, app: Target, reason: str) -> None:
    """A running operator still judges its deletion."""
    changes = {"metadata": {"annotations": {names.RELEASED: reason}}}
    await client.patch(app.resource, app.namespace, app.name, changes, metadata_only=True)


async def release_all(client: Client) -> None:
    """Drops the lists of names. The operator writes them again when it runs."""
    configuration = await objects.if_allowed(client.get(VALIDATING_WEBHOOKS, None, names.OPERATOR))
    hooks = (configuration or {}).get("webhooks") or []
    lists_of_names = tuple(f"delete-{kind.plural}-" for kind in DEPLOYERS.values())
    kept = [hook for hook in hooks if not hook["name"].startswith(lists_of_names)]
    if configuration and kept != hooks:
        await objects.if_allowed(client.change(VALIDATING_WEBHOOKS, configuration, {"webhooks": kept}))
