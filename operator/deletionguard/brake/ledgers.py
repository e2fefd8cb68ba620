"""Reads and writes the brakes' ledgers. A write states the version that it replaces."""

from collections.abc import Callable

from deletionguard.api import names
from deletionguard.api.resources import CONFIG_MAP
from deletionguard.brake.ledger import BrakeLedger, config_map_name
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.kube.client import ApiError

TRIES = 20


async def read(cluster: ClusterAccess, key: GuardKey) -> BrakeLedger:
    """From the API server, since another replica may have written it a moment ago."""
    name = config_map_name(key)
    stored = await cluster.client.get(CONFIG_MAP, names.VAULT, name)
    if stored is None:
        cluster.view.drop_brake((names.VAULT, name))
        return BrakeLedger.empty(key)
    cluster.view.put_brake(stored)
    try:
        return BrakeLedger.from_config_map(stored)
    except ValueError:
        raise ApiError(400, f"the brake's count in ConfigMap {names.VAULT}/{name} is unreadable") from None


async def write(cluster: ClusterAccess, ledger: BrakeLedger) -> bool:
    """False if it has changed since it was read."""
    send = cluster.client.replace if ledger.version else cluster.client.create
    try:
        cluster.view.put_brake(await send(CONFIG_MAP, ledger.to_config_map()))
    except ApiError as error:
        if error.is_conflict:
            return False
        raise
    return True


async def change(cluster: ClusterAccess, key: GuardKey, revise: Callable[[BrakeLedger], BrakeLedger]) -> None:
    for _ in range(TRIES):
        ledger = await read(cluster, key)
        revised = revise(ledger)
        if revised == ledger or await write(cluster, revised):
            return
    raise kept_changing()


def kept_changing() -> ApiError:
    return ApiError(409, "the brake's count kept changing")


async def delete(cluster: ClusterAccess, ledger: BrakeLedger) -> None:
    name = config_map_name(ledger.key)
    await cluster.client.delete(CONFIG_MAP, names.VAULT, name, version=ledger.version)
    cluster.view.drop_brake((names.VAULT, name))
