"""The file that `history --export` writes and `import` reads: the saves, by the storage's own names."""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal, Self

import yaml
from pydantic import ValidationError, model_validator

from deletionguard.api import names
from deletionguard.api.base import Model, Name, Person, Time, stamp
from deletionguard.api.lineage import Lineage
from deletionguard.api.record import (
    Attempt,
    Record,
    RecordSpec,
    RecordStatus,
    Ref,
    SavedSnapshot,
    SavedVolume,
)
from deletionguard.api.resources import CLAIM, Obj
from deletionguard.cache import lifecycle
from deletionguard.cache.times import utc_now
from deletionguard.plugin import words
from deletionguard.plugin.errors import Code, Problem
from deletionguard.plugin.terminal import note, warn
from deletionguard.restores import lineage
from deletionguard.saves.erasure import TAKEN_OVER

_FORMAT = 2
_UNKNOWN_CLUSTER = "unknown"  # No namespace has this UID, so every cluster takes the save for another's.


class ExportedRecord(Model):
    spec: RecordSpec
    cluster: str | None = None
    restore_on_recreate: bool = False
    lineage: Lineage | None = None
    purged: bool = False


class ExportedVolume(SavedVolume):
    record: Name
    claim_namespace: Name


class ExportedSnapshot(SavedSnapshot):
    record: Name
    claim_namespace: Name | None = None  # None if it was taken for a cluster-scoped owner.


class ExportFile(Model):
    format: Literal[1, 2] = 1  # Format 1 has no `records`.
    exported_at: Time
    snapshots: list[ExportedSnapshot]
    volumes: list[ExportedVolume]
    records: dict[str, ExportedRecord] = {}  # noqa: RUF012  Pydantic copies it.

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        copies: list[ExportedSnapshot | ExportedVolume] = [*self.snapshots, *self.volumes]
        for copy in copies:
            if self.format > 1 and copy.record not in self.records:
                raise ValueError(f"record {copy.record} is missing from `records`")
            if any(time and not time.tzinfo for time in (copy.expires_at, self.exported_at)):
                raise ValueError(f"a time of {copy.name} has no zone; write it as 2026-01-31T09:00:00Z")
        if len({volume.record for volume in self.volumes}) < len(self.volumes):
            raise ValueError("two volumes name the same record")
        for volume in self.volumes:
            if volume.manifest and not isinstance(volume.manifest.get("spec"), dict):
                raise ValueError(f"the manifest of volume {volume.name} has no spec")
        return self


def export(records: Sequence[Record]) -> Obj:
    snapshots, volumes, described = [], [], {}
    left_out = {record.spec.target.uid: record for record in records if not record.holds_data}
    for record in (record for record in records if record.holds_data):
        status = record.status
        origin = {"record": record.name, "claimNamespace": record.spec.target.namespace}
        snapshots += [origin | snapshot.dump() for snapshot in status.snapshots if snapshot.state != "Gone"]
        if status.volume and status.volume.state not in ("Returned", "Gone"):
            volumes.append(origin | status.volume.dump())
        described[record.name] = ExportedRecord(
            spec=record.spec,
            cluster=status.cluster,
            restore_on_recreate=status.restore_on_recreate,
            lineage=lineage.across_gaps(record, left_out),
            purged=status.purged is not None,
        ).dump()
    return {
        "format": _FORMAT,
        "exportedAt": stamp(utc_now()),
        "snapshots": snapshots,
        "volumes": volumes,
        "records": described,
        **({"externals": externals} if (externals := _externals(records)) else {}),
    }


def _externals(records: Sequence[Record]) -> list[Obj]:
    """Lists the retained external resources. A person takes those to another cluster, by their names."""
    return [
        {"record": record.name, "kind": record.spec.target.kind, **external.dump()}
        for record in records
        if (external := record.restorable_external())
    ]


def advise(data: Obj, scope: str) -> None:
    snapshots = words.count(len(data["snapshots"]), "snapshot")
    note(f"Exported {snapshots} and {words.count(len(data['volumes']), 'volume')} {scope}.")
    if externals := data.get("externals"):
        note(f"It also names {words.count(len(externals), 'external resource')}, which `import` leaves out.")
    if any("manifest" not in volume for volume in data["volumes"]):
        warn("its volumes cannot be imported: their manifests are exported only with rights in the vault")


def read(data: bytes, source: str) -> ExportFile:
    """As `-o json` or `-o yaml` wrote it."""
    try:
        return ExportFile.model_validate(_parse(data))
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        why = f"{field}: {first['msg']}" if field else first["msg"].removeprefix("Value error, ")
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        why = " ".join(str(error).split())
    raise Problem(
        f"{source} is not what `history --export` writes, so nothing was imported: {why}", Code.USAGE
    )


def _parse(data: bytes) -> Obj:
    try:
        document = json.loads(data)
    except ValueError:
        document = yaml.safe_load(data)
    if not isinstance(document, dict):
        raise ValueError("it holds no list of snapshots and volumes")
    return document


def _cluster_of(about: ExportedRecord, take_over: bool) -> str:
    """Names the cluster that may still count on the save. One that took it over may, as well as its maker."""
    if take_over:
        return TAKEN_OVER
    return about.cluster if about.cluster and about.cluster != TAKEN_OVER else _UNKNOWN_CLUSTER


def records_in(file: ExportFile, *, take_over: bool = False) -> list[Record]:
    """Returns the file's records, oldest first, each with its copies."""
    described = file.records if file.format > 1 else _guessed_records(file)
    records = {}
    for name, about in described.items():
        target = about.spec.target
        status = RecordStatus(
            phase="Deleted",
            cluster=_cluster_of(about, take_over),
            restore_on_recreate=about.restore_on_recreate,
            lineage=about.lineage,
        )
        own_name = names.record_name(target.kind, target.name, target.uid)
        records[name] = Record(name=own_name, spec=about.spec, status=status)
    origin = {"record", "claim_namespace"}
    for volume in file.volumes:
        saved = SavedVolume.model_validate(volume.model_dump(exclude=origin))
        if described[volume.record].purged and saved.available:
            lifecycle.move_volume(saved, lifecycle.START_RECLAIM)
        records[volume.record].status.volume = saved
    for snapshot in file.snapshots:
        taken = SavedSnapshot.model_validate(snapshot.model_dump(exclude=origin))
        if described[snapshot.record].purged and taken.state != "Gone":
            lifecycle.move_snapshot(taken, lifecycle.ERASE)
        records[snapshot.record].status.snapshots.append(taken)
    return sorted(records.values(), key=lambda record: record.spec.last_attempt.at)


def _guessed_records(file: ExportFile) -> dict[str, ExportedRecord]:
    """Format 1 says neither who deleted a claim, nor when, nor for which workload a snapshot was taken."""
    guessed = {
        snapshot.record: _guessed(_target_of(snapshot), snapshot.saved_at or file.exported_at)
        for snapshot in file.snapshots
    }
    before = file.exported_at
    for volume in reversed(file.volumes):  # They are listed oldest first.
        if volume.record not in guessed:
            guessed[volume.record] = _guessed(_target_of(volume), before - timedelta(milliseconds=1))
        before = guessed[volume.record].spec.last_attempt.at
    return guessed


def _target_of(copy: ExportedVolume | ExportedSnapshot) -> Ref:
    if isinstance(copy, ExportedSnapshot) and not copy.final:
        uid = f"imported-{copy.record}"
        return Ref(api_version="v1", kind="Workload", namespace=copy.namespace, name=copy.record, uid=uid)
    return Ref.of(CLAIM, copy.claim_namespace, copy.claim.name, copy.claim.uid)


def _guessed(target: Ref, at: datetime) -> ExportedRecord:
    attempt = Attempt(by=Person(username="unknown"), at=at)
    return ExportedRecord(spec=RecordSpec(target=target, request=attempt, last_attempt=attempt))
