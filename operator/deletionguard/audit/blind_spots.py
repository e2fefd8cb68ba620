"""Judges an edit of what could not be rendered: it is a loss, it is unchecked, or it is harmless."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from deletionguard.audit import objects, storage
from deletionguard.audit.objects import (
    Item,
    Unchecked,
    Unseen,
    UnseenRelease,
    flag,
    is_off,
    leaves,
    significant_lines,
    text,
)
from deletionguard.audit.phrase import Phrase, some
from deletionguard.audit.removals import reinstall_reason
from deletionguard.audit.storage import StoragePart

_SWITCHES = re.compile(r"(^|\.)(enabled?|create|install|deploy\w*|installCRDs|keep)$", re.IGNORECASE)
_RESHAPING = re.compile(
    r"(^|\.)((full)?nameOverride|namespaceOverride|forceRename|architecture|deploymentMode)$", re.IGNORECASE
)
_WORKLOAD_TYPE = re.compile(r"(^|\.)(kind|type|mode)$")
# Sections of charts' values that are known to hold no data.
_STATELESS = re.compile(
    r"ingress|route|gateway|service|monitor|metrics|probe|rbac|polic|autoscal|hpa|pdb|disruption|security"
    r"|dashboard|rule|alert|tls|webhook|sidecar|\benv\b|config|test|exporter|tracing|telemetry|containers",
    re.IGNORECASE,
)
_VERSION = re.compile(r"[v=~^ ]*([0-9]{1,6})(?:\.([0-9]+)[^ |]*|\.[x*][^ |]*)?")
_FIXED_SETTINGS = ("storageClass", "storageClassName", "accessMode", "accessModes", "name", "suffix")


class StorageLoss(NamedTuple):
    """Volumes that go although the object that asks for them stays."""

    why: Phrase
    parts: list[StoragePart]
    claim: Item  # Stands for their claims.
    is_stranded: bool = False  # They are not deleted, but nothing uses them any longer.


def lost_parts(before: Item, after: Item) -> Iterator[StorageLoss]:
    """Yields the storage that an edit takes from a custom resource."""
    claim = storage.unknown_claim(before.key.namespace, before)
    remaining = {part.path: part for part in storage.of_resource(after)}
    for part in storage.of_resource(before):
        left = remaining.get(part.path)
        if part.is_retained:
            continue
        if left is None and _is_dropped(part, after.body):
            yield StorageLoss(Phrase("it no longer has {}", ".".join(part.path)), [part], claim)
        elif left and left.copies < part.copies and flag(left.settings, "deleteClaim"):
            why = Phrase("it is scaled down, with {}", "deleteClaim: true")
            yield StorageLoss(why, [part._replace(copies=part.copies - left.copies)], claim)


def _is_dropped(part: StoragePart, document: Any) -> bool:
    sections = [storage.at(document, part.path[:end]) for end in range(1, len(part.path) + 1)]
    return sections[-1] is None or any(map(storage.is_declined, sections))


def judge(before: Item | None, after: Item | None) -> Iterator[StorageLoss | Unchecked]:
    """Judges a GitOps application that stays, or a folder."""
    old, new = (item.unseen if item else [] for item in (before, after))
    subject = before or after
    assert subject
    reinstalled = reinstall_reason(before, after) if before and after else None
    is_comparable = not any(unseen.failed for unseen in (*old, *new)) or _has_release(old) == _has_release(
        new
    )
    for unseen in old:
        if unseen.release and is_comparable and (reinstalled or unseen not in new):
            yield from _judge_release(subject, unseen, [] if reinstalled else new, reinstalled)
    yield from _affected(subject, old, new)


def _has_release(unseen: list[Unseen]) -> bool:
    return any(each.release for each in unseen)


def _affected(subject: Item, old: list[Unseen], new: list[Unseen]) -> Iterator[Unchecked]:
    changed = [unseen for unseen in old if not unseen.release and not unseen.is_unchanged_in(new)]
    for unseen in new:
        may_hide_a_loss = unseen.failed or unseen.is_elsewhere or not unseen.hides_objects
        if may_hide_a_loss and not unseen.is_unchanged_in(old):
            changed.append(unseen)
    for what, why in {unseen.what: unseen.why for unseen in changed}.items():
        was, now = ([unseen.inputs for unseen in side if unseen.what == what] for side in (old, new))
        yield doubt(subject, what, f"this change affects it, but {why}", difference(was, now))


def difference(old: list[Any], new: list[Any]) -> str:
    """Gives only what the change adds and removes, so that a rebase does not alter it."""
    was, now = (Counter(line for inputs in side for line in significant_lines(inputs)) for side in (old, new))
    return ascii((sorted((was - now).items()), sorted((now - was).items()))) if was != now else ""


def doubt(subject: Item, part: str, why: str, at_stake: str) -> Unchecked:
    what = f"{subject}, {part}" if part else str(subject)
    return Unchecked(what, why, subject.entry_point, f"{subject.cluster} {what} {at_stake}")


def keeps(part: StoragePart, app: Item, *, is_removed: bool) -> bool:
    """Says if the values mark the claims so that the tool spares them. Argo CD's prune ignores `keep`."""
    if app.kind != objects.APPLICATION:
        return part.is_retained
    return not part.marks.isdisjoint(("keep", "Delete=false") if is_removed else ("Prune=false",))


def _judge_release(
    app: Item, unseen: Unseen, new: list[Unseen], reinstalled: str | None
) -> Iterator[StorageLoss | Unchecked]:
    before = unseen.release
    assert before
    after = next((other.release for other in new if other.what == unseen.what), None)
    parts = storage.of_values(before.values)
    erasable = [part for part in parts if not keeps(part, app, is_removed=False)]
    claim = storage.unknown_claim(before.namespace)
    if after is None:
        yield _without_release(app, unseen, StorageLoss(Phrase(""), erasable, claim), reinstalled)
        return
    remaining = {part.path: part for part in storage.of_values(after.values)}
    if dropped := [
        part for part in erasable if part.path not in remaining and _is_dropped(part, after.values)
    ]:
        yield StorageLoss(Phrase("its values no longer ask for this storage"), dropped, claim)
    doubts = [*_storage_doubts(parts, remaining), *_value_doubts(before, after, bool(parts))]
    doubts += _version_doubts(before, after, bool(parts))
    if doubts and not dropped:
        why = f"{some(doubts, 3)}; only the chart can say what that deletes (try --fetch)"
        yield doubt(app, unseen.what, why, f"{doubts} {storage.described(parts)}")


def _without_release(
    app: Item, unseen: Unseen, loss: StorageLoss, reinstalled: str | None
) -> StorageLoss | Unchecked:
    parts = storage.of_values(unseen.release.values) if unseen.release else []
    if reinstalled and loss.parts:
        return loss._replace(why=Phrase("its {} changes, so Flux uninstalls the release", reinstalled))
    if reinstalled in ("release name", "targetNamespace") and parts:
        why = Phrase("its {} changes, so it gets new claims, and Helm keeps the old ones", reinstalled)
        return StorageLoss(why, parts, loss.claim, is_stranded=True)
    cause = (
        f"its {reinstalled} changes, so Flux uninstalls it"
        if reinstalled
        else "it is removed, renamed or moved"
    )
    held = f"; its values ask for {storage.described(parts)}" if parts else ""
    return doubt(app, unseen.what, f"{cause}, and the chart was not seen{held}", cause + held)


def _storage_doubts(
    parts: list[StoragePart], remaining: dict[storage.FieldPath, StoragePart]
) -> Iterator[str]:
    for part in parts:
        left = remaining.get(part.path)
        if left is None or _fixed_settings(part) != _fixed_settings(left):
            kept = " (its claims are marked to be kept)" if part.marks else ""
            yield f"the storage at {'.'.join(part.path)} changes{kept}"


def _fixed_settings(part: StoragePart) -> list[Any]:
    return [objects.dig(part.settings, name) for name in _FIXED_SETTINGS]


def _value_doubts(before: UnseenRelease, after: UnseenRelease, has_storage: bool) -> Iterator[str]:
    old, new = dict(leaves(before.values)), dict(leaves(after.values))
    for path in dict.fromkeys((*old, *new)):
        was, now = old.get(path), new.get(path)
        if was == now or _is_stateless(path):
            continue
        is_switched_off = is_off(now) or (now is None and flag(was))
        if _SWITCHES.search(path) and is_switched_off and not is_off(was):
            yield f"{path} is no longer on"
        elif _RESHAPING.search(path) or _moves_storage(path, old, now, has_storage):
            yield f"{path} changes to {text(now) or 'nothing'}"


def _moves_storage(path: str, old: dict[str, Any], now: Any, has_storage: bool) -> bool:
    if path.endswith(("existingClaim", "existingClaimName")) and now and not old.get(path):
        return path.count(".") <= 1 or any(known.startswith(path.rpartition(".")[0] + ".") for known in old)
    return (
        has_storage and bool(_WORKLOAD_TYPE.search(path)) and "statefulset" in f"{old.get(path)}{now}".lower()
    )


def _is_stateless(path: str) -> bool:
    return bool(_STATELESS.search(path.rpartition(".")[0])) and not re.search(
        "persist|pvc", path, re.IGNORECASE
    )


def _version_doubts(before: UnseenRelease, after: UnseenRelease, has_storage: bool) -> Iterator[str]:
    """A new minor version promises to break nothing. Before 1.0 it does not, which matters with storage."""
    if has_storage and before.repository != after.repository and before.version != after.version:
        yield "the chart comes from another repository"
    old, new = _VERSION.fullmatch(before.version), _VERSION.fullmatch(after.version)
    if old and new:
        may_break = old[1] != new[1] or (has_storage and old[1] == "0" and old[2] != new[2])
    else:
        may_break = before.version != after.version
    if may_break:
        yield f"the chart's version goes from {before.version or 'any'} to {after.version or 'any'}"


def notes(apps: Iterable[Item], *, failures: bool) -> list[str]:
    """Says what was not seen, once for each reason."""
    by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for app in apps:
        for unseen in (unseen for unseen in app.unseen if failures or not unseen.failed):
            named = app.key.name if app.kind == objects.FOLDER else str(app)
            by_reason[unseen.why][named] = None
    return [f"Not seen, because {why.rstrip('.')}: {some(list(what), 3)}." for why, what in by_reason.items()]


def as_data(apps: Iterable[Item]) -> list[dict[str, Any]]:
    return [
        {"object": app.key._asdict(), "what": what, "why": why}
        for app in apps
        for what, why in dict.fromkeys((unseen.what, unseen.why) for unseen in app.unseen)
    ]
