"""Judges an edit of what could not be rendered: it is a loss, it is unchecked, or it is harmless."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from deletionguard.audit import objects, storage
from deletionguard.audit.findings import Finding, PlannedDeletion, PlanOutcome
from deletionguard.audit.objects import Item, Key, Unchecked, Unseen, UnseenRelease, dig, flag, is_off, text
from deletionguard.audit.phrase import Phrase, some
from deletionguard.audit.removals import is_under, reinstall_reason
from deletionguard.audit.storage import StoragePart

_SWITCHES = re.compile(r"(^|\.)(enabled?|create|install|deploy\w*|installCRDs|keep)$", re.IGNORECASE)
_RESHAPING = re.compile(r"(?i)(^|\.)((full)?name(space)?Override|forceRename|architecture|deploymentMode)$")
_TYPE = re.compile(r"(^|\.)(kind|type|mode)$")
# Sections of charts' values that are known to hold no data.
_STATELESS = re.compile(
    r"ingress|route|gateway|service|monitor|metrics|probe|rbac|polic|autoscal|hpa|pdb|disruption|security"
    r"|dashboard|rule|alert|tls|webhook|sidecar|\benv\b|config|test|exporter|tracing|telemetry|containers",
    re.IGNORECASE,
)
_VERSION = re.compile(r"[v=~^ ]*([0-9]{1,6})(?:\.([0-9]+)[^ |]*|\.[x*][^ |]*)?")
_FIXED_SETTINGS = ("storageClass", "storageClassName", "accessMode", "accessModes", "name", "suffix")


def _loss(item: Item, why: Phrase, parts: list[StoragePart], claim: Item) -> PlannedDeletion:
    data = storage.described(parts)
    return PlannedDeletion(item, PlanOutcome.UNGUARDED, why, data, is_partial=True, claim=claim)


def lost_parts(before: Item, after: Item) -> Iterator[Finding]:
    """Yields the storage that an edit takes from a custom resource."""
    claim = storage.unknown_claim(before.key.namespace, before)
    remaining = {part.path: part for part in storage.of_resource(after)}
    for part in storage.of_resource(before):
        left = remaining.get(part.path)
        if part.is_retained:
            continue
        if left is None and _is_dropped(part, after.body):
            yield _loss(before, Phrase("it no longer has {}", ".".join(part.path)), [part], claim)
        elif left and left.copies < part.copies and flag(left.settings, "deleteClaim"):
            why = Phrase("it is scaled down, with {}", "deleteClaim: true")
            yield _loss(before, why, [part._replace(copies=part.copies - left.copies)], claim)


def _is_dropped(part: StoragePart, section: Any) -> bool:
    for name in part.path:
        section = dict(objects.members(section)).get(name)
        if storage.is_declined(section):
            return True
    return section is None


def judge(subject: Item, after: Item | None, unknown: set[Item]) -> Iterator[Finding]:
    """Judges the edit of a GitOps application that stays, or of a folder."""
    old, new = subject.unseen, after.unseen if after else []
    reinstalled = reinstall_reason(subject, after) if after else None
    is_fetched_now = any(it.failed for it in old) and not new
    for unseen in old:
        if unseen.release and not is_fetched_now and (reinstalled or unseen not in new):
            later = next((it.release for it in new if it.what == unseen.what and not reinstalled), None)
            if later:
                yield from _judge_values(subject, unseen.what, unseen.release, later)
            else:
                yield _judge_replaced(subject, unseen.what, unseen.release, after)
    yield from (with_stakes(found, unknown, {subject.key}) for found in _affected(subject, old, new))


def _affected(subject: Item, old: list[Unseen], new: list[Unseen]) -> Iterator[Unchecked]:
    changed = [unseen for unseen in old if not unseen.release and not unseen.is_unchanged_in(new)]
    for unseen in new:
        may_hide_a_loss = any((unseen.failed, unseen.is_elsewhere, not unseen.hides_objects))
        if may_hide_a_loss and not unseen.is_unchanged_in(old):
            changed.append(unseen)
    for what, last in {unseen.what: unseen for unseen in changed}.items():
        was, now = ([unseen.inputs for unseen in side if unseen.what == what] for side in (old, new))
        why = f"on the base side only, {last.why}" if last.failed and not now else last.why
        yield doubt(subject, what, f"this change affects it, but {why}", difference(was, now))


def difference(old: list[Any], new: list[Any]) -> str:
    """Gives only what the change adds and removes, so that a rebase does not alter it."""
    was, now = (Counter(chain(*map(objects.significant_lines, side))) for side in (old, new))
    return ascii((sorted((was - now).items()), sorted((now - was).items()))) if was != now else ""


def doubt(subject: Item, part: str, why: str, at_stake: object = "") -> Unchecked:
    what = f"{subject}, {part}" if part else str(subject)
    return Unchecked(what, why, subject.entry_point, f"{subject.cluster} {what} {at_stake or why}")


def with_stakes(found: Unchecked, items: Iterable[Item], hidden: set[Key]) -> Unchecked:
    """Makes its ID depend on the storage of the hidden objects, and of what they deploy."""
    parts = ((it.key, storage.of_resource(it)) for it in items if it.key in hidden or is_under(it, hidden))
    stakes = sorted({(key, part.path, part.size, part.copies) for key, asked in parts for part in asked})
    return found._replace(at_stake=f"{found.at_stake} {stakes}") if stakes else found


def keeps(part: StoragePart, app: Item, *, is_removed: bool) -> bool:
    """Says if the values mark the claims so that the tool spares them. Argo CD's prune ignores `keep`."""
    if app.kind != objects.APPLICATION:
        return part.is_retained
    return not part.marks.isdisjoint(("keep", "Delete=false") if is_removed else ("Prune=false",))


def _judge_values(app: Item, what: str, before: UnseenRelease, after: UnseenRelease) -> Iterator[Finding]:
    parts = storage.of_values(before.values)
    remaining = {part.path: part for part in storage.of_values(after.values)}
    missing = (part for part in parts if part.path not in remaining and _is_dropped(part, after.values))
    doubts = [*_storage_doubts(parts, remaining), *_value_doubts(before, after, bool(parts))]
    doubts += _version_doubts(before, after, bool(parts))
    if dropped := [part for part in missing if not keeps(part, app, is_removed=False)]:
        why = Phrase("its values no longer ask for this storage")
        yield _loss(app, why, dropped, storage.unknown_claim(before.namespace))
    elif doubts:
        said = f"{some(doubts, 3)}; only the chart can say what that deletes (try --fetch)"
        yield doubt(app, what, said, f"{doubts} {storage.described(parts)}")


def _judge_replaced(app: Item, what: str, release: UnseenRelease, after: Item | None) -> Finding:
    """Judges a release that is uninstalled, or that is no longer there under its name."""
    parts, reinstalled = storage.of_values(release.values), after and reinstall_reason(app, after)
    cause = Phrase("its {} changes, so Flux uninstalls the release", reinstalled)
    if reinstalled and (erasable := [part for part in parts if not part.is_retained]):
        return _loss(app, cause, erasable, storage.unknown_claim(release.namespace))
    is_renamed = after and release.name in [it.name for it in after.unseen_releases]
    keeps_names = reinstalled == "storageNamespace" or "fullnameOverride" in release.values
    if parts and is_renamed and not keeps_names:
        why = Phrase("{} is renamed or moved, so it gets new claims", what)
        return PlannedDeletion(app, PlanOutcome.STRANDED, why, storage.described(parts))
    said = f"{cause if reinstalled else 'it is removed, renamed or moved'}, and the chart was not seen"
    said += f"; its values ask for {storage.described(parts)}" if parts else ""
    return doubt(app, what, said)


def _storage_doubts(parts: list[StoragePart], remaining: dict[tuple[str, ...], StoragePart]) -> Iterator[str]:
    for part in parts:
        left = remaining.get(part.path)
        if left is None or any(dig(part.settings, it) != dig(left.settings, it) for it in _FIXED_SETTINGS):
            kept = " (its claims are marked to be kept)" if part.marks else ""
            yield f"the storage at {'.'.join(part.path)} changes{kept}"


def _value_doubts(before: UnseenRelease, after: UnseenRelease, has_storage: bool) -> Iterator[str]:
    old, new = dict(objects.leaves(before.values)), dict(objects.leaves(after.values))
    for path in dict.fromkeys((*old, *new)):
        was, now = old.get(path), new.get(path)
        is_stateless = _STATELESS.search(path.rpartition(".")[0]) and not re.search("(?i)persist|pvc", path)
        if was == now or is_stateless:
            continue
        is_switched_off = is_off(now) or (now is None and flag(was))
        if _SWITCHES.search(path) and is_switched_off and not is_off(was):
            yield f"{path} is no longer on"
        elif _RESHAPING.search(path) or _moves_storage(path, old, now, has_storage):
            yield f"{path} changes to {text(now) or 'nothing'}"


def _moves_storage(path: str, old: dict[str, Any], now: Any, has_storage: bool) -> bool:
    if path.endswith(("existingClaim", "existingClaimName")) and now and not old.get(path):
        return path.count(".") <= 1 or any(known.startswith(path.rpartition(".")[0] + ".") for known in old)
    return has_storage and "statefulset" in f"{old.get(path)}{now}".lower() and bool(_TYPE.search(path))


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
