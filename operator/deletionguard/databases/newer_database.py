"""Looks for a newer database that would ignore a restored claim. The operator and the plugin both ask."""

from collections.abc import Iterable

from deletionguard.api.record import Record
from deletionguard.api.resources import CLAIM
from deletionguard.cache.objects import PersistentVolumeClaim
from deletionguard.databases import advice as databases_advice
from deletionguard.kube.client import Client
from deletionguard.saves.catalog import Save


async def why_unused(client: Client, save: Save, records: Iterable[Record]) -> str | None:
    database = databases_advice.saved_database(save)
    if database is None or not save.has_data:
        return None
    live = await client.list(CLAIM, database.namespace, labels=database.selector)
    return databases_advice.why_unused(save, [PersistentVolumeClaim(raw) for raw in live], records)
