"""At an uninstall, erases the copies that were kept only in case their claim is deleted."""

from collections.abc import Iterable, Iterator

from deletionguard.api import names
from deletionguard.api.record import Record
from deletionguard.api.resources import SECRET
from deletionguard.kube.client import Client, ignoring
from deletionguard.secrets.index import LiveSecret, SecretIndex, SecretOrigin


async def erase(client: Client, records: Iterable[Record]) -> list[str]:
    """Returns the Secrets whose copies stay: those of saves, and those whose values are nowhere else."""
    index, saved_claims = SecretIndex(), set(_saved_claims(records))
    of_role = f"{names.ROLE_LABEL}={names.KEPT_SECRET_ROLE}"
    for raw in await client.list(SECRET, names.VAULT, labels=of_role, metadata_only=True):
        index.put(raw)
    staying = set()
    for kept in index.by_name.values():
        origin = kept.origin
        if origin.claim_uid in saved_claims or not await _has_its_values(client, origin):
            staying.add(f"{origin.namespace}/{origin.name}")
        else:
            await client.delete(SECRET, names.VAULT, kept.name, version=kept.version)
    return sorted(staying)


def _saved_claims(records: Iterable[Record]) -> Iterator[str]:
    for record in records:
        if record.holds_data or record.status.secrets:
            yield record.spec.target.uid
            yield from (snapshot.claim.uid for snapshot in record.status.snapshots)


async def _has_its_values(client: Client, origin: SecretOrigin) -> bool:
    """A pinned Secret does not count: once the webhook has gone, its chart writes other values."""
    raw = None
    with ignoring(403):  # keepSecrets has been turned off since.
        raw = await client.get(SECRET, origin.namespace, origin.name, metadata_only=True)
    live = LiveSecret.of(raw) if raw else None
    return (
        live is not None and not live.is_pinned and (live.uid, live.version) == (origin.uid, origin.version)
    )
