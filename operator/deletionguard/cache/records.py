"""Writes records. Every write states the version that it replaces, so a stale writer changes nothing."""

from deletionguard.api import names
from deletionguard.api.record import Record
from deletionguard.api.resources import RECORD, Obj
from deletionguard.cache.view import ClusterView
from deletionguard.kube.client import ApiError, Client


class NotSaved(Exception):
    """The record was not written, so nothing that depends on it may happen."""

    def __init__(self, cause: ApiError) -> None:
        super().__init__(f"cannot write the record: {cause}")
        self.is_conflict = cause.is_conflict
        self.is_refusal = cause.status in (400, 403, 413, 422)


def as_object(record: Record, namespace: str = names.VAULT, role: str = "record") -> Obj:
    meta = {"namespace": namespace, "name": record.name, "labels": {names.ROLE_LABEL: role}}
    return {"metadata": meta, "spec": record.spec.dump(), "status": record.status.dump()}


class RecordStore:
    def __init__(self, client: Client, view: ClusterView) -> None:
        self._client = client
        self._view = view

    def editable(self, uid: str) -> Record | None:
        """A copy to change and save."""
        record = self._view.state.records.get(uid)
        return Record.model_validate(record.model_dump()) if record else None

    async def refresh(self, name: str) -> None:
        if obj := await self._client.get(RECORD, names.VAULT, name):
            self._view.put_record(obj)
        else:
            self._view.drop_record((names.VAULT, name))

    def is_saved(self, record: Record) -> bool:
        return record == self._view.state.records_by_name.get(record.name)

    async def save(self, record: Record) -> None:
        if self.is_saved(record):
            return
        obj = as_object(record)
        obj["metadata"]["annotations"] = names.FORMAT_ANNOTATIONS
        try:
            if record.version:
                # Nobody applies a record, and tracking who wrote each field is much of a write's cost.
                obj["metadata"] |= {"resourceVersion": record.version, "managedFields": [{}]}
                stored = await self._client.replace(RECORD, obj)
            else:
                stored = await self._client.create(RECORD, obj)
        except ApiError as error:
            if error.status in (404, 409):
                await self.refresh(record.name)
            raise NotSaved(error) from error
        record.version = stored["metadata"]["resourceVersion"]
        self._view.put_record(stored)

    async def delete(self, record: Record) -> None:
        await self._client.delete(RECORD, names.VAULT, record.name, version=record.version)
        self._view.drop_record((names.VAULT, record.name))
