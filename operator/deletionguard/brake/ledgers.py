"""Reads and writes the brakes' ledgers. A write states the version that it replaces."""

from collections.abc import Callable

import orjson

from deletionguard.api.resources import Obj
from deletionguard.brake.ledger import BrakeLedger
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.state import ClusterState
from deletionguard.cache.store import Store, StoredRole
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.kube.client import ignoring

_KEY = "brake.json"


class BrakeStore(Store[BrakeLedger]):
    role = StoredRole.BRAKE

    def encode(self, value: BrakeLedger) -> Obj:
        return {"data": {_KEY: orjson.dumps(value.dump()).decode()}}

    def decode(self, config_map: Obj) -> BrakeLedger:
        ledger = BrakeLedger.model_validate_json(config_map["data"][_KEY])
        ledger.version = config_map["metadata"]["resourceVersion"]
        return ledger


def _name(key: GuardKey) -> str:
    return key.config_map.replace("terms", "brake", 1)


def cached(state: ClusterState, key: GuardKey) -> BrakeLedger | None:
    return state.index(BrakeStore).by_name.get(_name(key))


async def read(cluster: ClusterAccess, key: GuardKey) -> BrakeLedger:
    return await cluster.state.index(BrakeStore).read(cluster.client, _name(key)) or BrakeLedger.empty(key)


async def write(cluster: ClusterAccess, ledger: BrakeLedger) -> bool:
    """Returns False if the ledger has changed since it was read."""
    with ignoring(409):
        await cluster.state.index(BrakeStore).write(cluster.client, _name(ledger.key), ledger, ledger.version)
        return True
    return False


async def change(cluster: ClusterAccess, key: GuardKey, revise: Callable[[BrakeLedger], BrakeLedger]) -> None:
    await cluster.state.index(BrakeStore).update(cluster.client, _name(key), BrakeLedger.empty(key), revise)


async def delete(cluster: ClusterAccess, ledger: BrakeLedger) -> None:
    await cluster.state.index(BrakeStore).delete(cluster.client, _name(ledger.key), ledger.version)
