"""The watched objects, and how they contain, own, mount and deploy one another."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain

from deletionguard.api import names
from deletionguard.api.crossplane import DEFINER_KINDS
from deletionguard.api.resources import (
    ATTACHMENT,
    CLAIM,
    CRD,
    NAMESPACE,
    POD,
    STORAGE_CLASS,
    VOLUME,
    GroupKind,
)
from deletionguard.cache.access_points import ASSUMED_PATTERN, AccessPoint
from deletionguard.cache.disks import Disk
from deletionguard.cache.gitops import Tracker
from deletionguard.cache.index import Index
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.cache.watched import WatchedObject


class ObjectGraph:
    def __init__(self) -> None:
        self.by_uid: dict[str, WatchedObject] = {}
        self.carriers: Index[GuardKey, WatchedObject] = Index()  # The objects with each guard's finalizer.
        self._by_kind: dict[GroupKind, dict[str, dict[str, WatchedObject]]] = {}
        self._crds: dict[GroupKind, str] = {}
        self._kinds_by_crd: dict[str, GroupKind] = {}
        self._owned: Index[str, WatchedObject] = Index()
        self._mounters: Index[tuple[str, str], WatchedObject] = Index()
        self._readers: Index[tuple[str, str], WatchedObject] = Index()  # By the Secret.
        self._templates: Index[tuple[str, str], WatchedObject] = Index()
        self._ordinals: Index[tuple[str, str], WatchedObject] = Index()
        self._attachments: Index[str, WatchedObject] = Index()
        self._volumes_on: Index[Disk, WatchedObject] = Index()
        self._volumes_below: Index[Disk, WatchedObject] = Index()
        self._access_points: Index[str, WatchedObject] = Index()  # By their StorageClass.
        self._directories: dict[str, Disk] = {}  # By the name of the volume, where its class gives one.
        self._composites: Index[tuple[str, str], WatchedObject] = Index()  # By their Crossplane claim.
        self._managed: Index[str, WatchedObject] = Index()  # By their external name.
        # Both by the application's kind and name.
        self._apps: Index[tuple[GroupKind, str], WatchedObject] = Index()
        self._tracked: Index[tuple[GroupKind, str], WatchedObject] = Index()

    def put(self, obj: WatchedObject) -> None:
        self.drop(obj.group_kind, obj.namespace, obj.name)
        if obj.group_kind not in self._by_kind:
            self._crds[obj.group_kind] = obj.resource.qualified
            self._kinds_by_crd[obj.resource.qualified] = obj.group_kind
        self._by_kind.setdefault(obj.group_kind, {}).setdefault(obj.namespace, {})[obj.name] = obj
        self.by_uid[obj.uid] = obj
        self._link(obj, True)

    def drop(self, kind: GroupKind, namespace: str, name: str) -> WatchedObject | None:
        in_namespace = self._by_kind.get(kind, {}).get(namespace, {})
        if obj := in_namespace.pop(name, None):
            self.by_uid.pop(obj.uid, None)
            self._link(obj, False)
            if not in_namespace:
                del self._by_kind[kind][namespace]
        return obj

    def _link(self, obj: WatchedObject, present: bool) -> None:
        for finalizer in obj.finalizers:
            if key := GuardKey.of_finalizer(finalizer, obj.namespace):
                self.carriers.set(key, obj, present)
        for claim in obj.facts.mounts:
            self._mounters.set((obj.namespace, claim), obj, present)
        for secret in obj.facts.pod_secrets:
            self._readers.set((obj.namespace, secret), obj, present)
        for template in obj.facts.templates:
            self._templates.set((obj.namespace, template), obj, present)
        if obj.is_a(CLAIM):
            self._ordinals.set((obj.namespace, _template_of(obj.name)), obj, present)
        if obj.is_a(ATTACHMENT):
            self._attachments.set(obj.facts.volume or "", obj, present)
        self._link_storage(obj, present)
        for owner in obj.owners:
            self._owned.set(owner.uid, obj, present)
        for tracker in obj.trackers:
            self._tracked.set((tracker.kind, tracker.name), obj, present)
        if obj.facts.deploys:
            self._apps.set((obj.group_kind, obj.name), obj, present)
        self._link_composition(obj, present)

    def _link_composition(self, obj: WatchedObject, present: bool) -> None:
        if obj.facts.crossplane and (claim := obj.facts.crossplane.claim):
            self._composites.set((claim.namespace, claim.name), obj, present)
        if obj.managed:
            self._managed.set(obj.managed.id.name, obj, present)

    def _link_storage(self, obj: WatchedObject, present: bool) -> None:
        for disk in obj.facts.disks:
            self._place(obj, disk, present)
        if point := obj.facts.access_point:
            self._access_points.set(point.storage_class, obj, present)
            self._locate(obj, point if present else None)
        for volume in self._access_points[obj.name] if obj.is_a(STORAGE_CLASS) else ():
            self._locate(volume, volume.facts.access_point)

    def _locate(self, volume: WatchedObject, point: AccessPoint | None) -> None:
        """Indexes an access point under the directory that its class gives it now."""
        if old := self._directories.pop(volume.name, None):
            self._place(volume, old, False)
        storage_class = self.get(STORAGE_CLASS.group_kind, "", point.storage_class) if point else None
        pattern = storage_class.facts.directory_pattern if storage_class else ASSUMED_PATTERN
        if point and pattern:
            self._directories[volume.name] = directory = point.directory(pattern)
            self._place(volume, directory, True)

    def _place(self, volume: WatchedObject, disk: Disk, present: bool) -> None:
        self._volumes_on.set(disk, volume, present)
        for parent in disk.with_parents()[1:]:
            self._volumes_below.set(parent, volume, present)

    def get(self, kind: GroupKind, namespace: str, name: str) -> WatchedObject | None:
        return self._by_kind.get(kind, {}).get(namespace, {}).get(name)

    def namespace(self, name: str) -> WatchedObject | None:
        return self.get(NAMESPACE.group_kind, "", name)

    def claim(self, namespace: str, name: str) -> WatchedObject | None:
        return self.get(CLAIM.group_kind, namespace, name)

    def volume(self, name: str | None) -> WatchedObject | None:
        return self.get(VOLUME.group_kind, "", name or "")

    def crd(self, name: str) -> WatchedObject | None:
        return self.get(CRD.group_kind, "", name)

    def of_kind(self, kind: GroupKind, namespace: str | None = None) -> Iterator[WatchedObject]:
        by_namespace = self._by_kind.get(kind, {})
        for objects in by_namespace.values() if namespace is None else [by_namespace.get(namespace, {})]:
            yield from objects.values()

    def in_namespace(self, namespace: str) -> Iterator[WatchedObject]:
        for kind in self._by_kind:
            yield from self.of_kind(kind, namespace)

    def volume_of(self, claim: WatchedObject) -> WatchedObject | None:
        """Only if the volume names the claim too: anyone can write any volumeName."""
        volume = self.volume(claim.facts.volume)
        return volume if volume and _is_bound_to(volume, claim) else None

    def claim_of(self, volume: WatchedObject) -> WatchedObject | None:
        ref = volume.facts.claim_ref
        claim = (self.by_uid.get(ref.uid) or self.claim(ref.namespace, ref.name)) if ref else None
        return claim if claim and _is_bound_to(volume, claim) else None

    def directories_behind(self, disks: Iterable[Disk]) -> list[Disk]:
        """Returns the directories of those disks that are access points."""
        volumes = (volume for disk in disks for volume in self._volumes_on[disk]) if self._directories else ()
        return [self._directories[volume.name] for volume in volumes if volume.name in self._directories]

    def volumes_within(self, disks: Collection[Disk]) -> set[WatchedObject]:
        """Returns the volumes whose data would be erased with these disks."""
        every = (*disks, *self.directories_behind(disks))
        return {volume for disk in every for volume in self._volumes_on[disk] | self._volumes_below[disk]}

    def volumes_containing(self, disks: Collection[Disk]) -> set[WatchedObject]:
        """Returns the volumes whose erasure would erase one of these disks."""
        places = (
            place for disk in (*disks, *self.directories_behind(disks)) for place in disk.with_parents()
        )
        return {volume for place in places for volume in self._volumes_on[place]}

    def pods_mounting(self, claim: WatchedObject) -> list[WatchedObject]:
        pods = (user for user in self._mounters[claim.namespace, claim.name] if user.is_a(POD))
        return sorted(pods, key=lambda pod: pod.name)

    def mounting(self, namespace: str, claim: str) -> set[WatchedObject]:
        return self._mounters[namespace, claim]

    def reading(self, namespace: str, secret: str) -> set[WatchedObject]:
        return self._readers[namespace, secret]

    def owned_by(self, uid: str) -> set[WatchedObject]:
        return self._owned[uid]

    def nodes_attaching(self, volume: str) -> list[str]:
        return sorted(attachment.facts.node or "" for attachment in self._attachments[volume])

    def owners_of(self, obj: WatchedObject) -> list[WatchedObject]:
        """Not pods: one owns only its ephemeral claims, or a StatefulSet's for a moment at scale-down."""
        owners = (self.by_uid.get(owner.uid) for owner in obj.owners if owner.group_kind != POD.group_kind)
        return [owner for owner in owners if owner and owner.namespace in (obj.namespace, "")]

    def shows_to_exist(self, uid: str) -> bool:
        """The object itself, or one that it owns: its kind may not be watched."""
        return uid in self.by_uid or bool(self._owned[uid])

    def ancestors(self, obj: WatchedObject) -> list[WatchedObject]:
        return _closure(self.owners_of(obj), self.owners_of)

    def workloads_of(self, claim: WatchedObject) -> list[WatchedObject]:
        """All that owns or mounts the claim, directly or through its pods; and its volume."""
        nearest = [
            *self.owners_of(claim),
            *self._mounters[claim.namespace, claim.name],
            *self._templates[claim.namespace, _template_of(claim.name)],
        ]
        volume = self.volume_of(claim)
        return _closure(nearest, self.owners_of) + ([volume] if volume else [])

    def sets_of(self, claim: WatchedObject) -> list[WatchedObject]:
        """Returns the StatefulSets that make a claim of this name."""
        return list(self._templates[claim.namespace, _template_of(claim.name)])

    def members_beside(self, namespace: str, name: str) -> list[WatchedObject]:
        """Returns the other members' claims, if a StatefulSet makes a claim of this name."""
        template = namespace, _template_of(name)
        return (
            [each for each in self._ordinals[template] if each.name != name]
            if self._templates[template]
            else []
        )

    def claims_of(self, workload: WatchedObject) -> list[WatchedObject]:
        """The inverse of `workloads_of`."""
        if workload.is_a(VOLUME):
            return list(self.contents(workload))
        descendants = self.descendants(workload)
        claims = {obj for obj in descendants if obj.is_a(CLAIM)}
        for obj in (workload, *descendants):
            claims.update(filter(None, (self.claim(obj.namespace, name) for name in obj.facts.mounts)))
            for template in obj.facts.templates:
                claims |= self._ordinals[obj.namespace, template]
        return sorted(claims - {workload}, key=lambda claim: claim.name)

    def descendants(self, obj: WatchedObject) -> list[WatchedObject]:
        def owned(owner: WatchedObject) -> Iterable[WatchedObject]:
            if owner.is_a(POD):
                return ()
            return (child for child in self._owned[owner.uid] if owner.namespace in (child.namespace, ""))

        return _closure(owned(obj), owned)

    def composer_of(self, obj: WatchedObject) -> WatchedObject | None:
        """Returns the Crossplane claim or composite that has made this object."""
        if obj.facts.crossplane is None:
            return None
        claim = obj.facts.crossplane.claim
        named = [self.get(claim.group_kind, claim.namespace, claim.name)] if claim else self.owners_of(obj)
        return next((composer for composer in named if composer and composer.composes(obj)), None)

    def composers(self, obj: WatchedObject) -> list[WatchedObject]:
        """Lists them to any depth, the nearest first."""

        def above(part: WatchedObject) -> Iterable[WatchedObject]:
            return filter(None, [self.composer_of(part)])

        return _closure(above(obj), above) if obj.facts.crossplane else []

    def composed(self, obj: WatchedObject) -> list[WatchedObject]:
        """The inverse of `composers`."""

        def below(composer: WatchedObject) -> Iterable[WatchedObject]:
            near = self._owned[composer.uid] | self._composites[composer.namespace, composer.name]
            return sorted(filter(composer.composes, near), key=lambda part: part.name)

        return _closure(below(obj), below) if obj.facts.crossplane else []

    def managed_resources(self) -> Iterator[WatchedObject]:
        return self._managed.values()

    def twins_of(self, obj: WatchedObject) -> list[WatchedObject]:
        """Lists the other managed resources that stand for the same external resource."""
        if obj.managed is None:
            return []
        named = (each for each in self._managed[obj.managed.id.name] if each.group_kind == obj.group_kind)
        twins = (each for each in named if each.managed and each.managed.id.is_same(obj.managed.id))
        return sorted((twin for twin in twins if twin.uid != obj.uid), key=lambda twin: twin.name)

    def apps_of(self, obj: WatchedObject) -> list[WatchedObject]:
        """Those that track the object, whether or not it would go with them."""
        named = (app for tracker in obj.trackers for app in self._apps[tracker.kind, tracker.name])
        return [app for app in named if self._tracker(app, obj)]

    def tracked_by(self, app: WatchedObject) -> list[WatchedObject]:
        """The inverse of `apps_of`."""
        return [obj for obj in self._tracked[app.group_kind, app.name] if self._tracker(app, obj)]

    def _tracker(self, app: WatchedObject, obj: WatchedObject) -> Tracker | None:
        deploys = app.facts.deploys
        tracker = next((tracker for tracker in obj.trackers if tracker.kind == app.group_kind), None)
        if deploys is None or tracker is None or not deploys.is_local:
            return None
        if tracker.by_instance_label and not deploys.may_track(obj.object_name):
            return None
        is_named = tracker.namespace == app.namespace if tracker.namespace else self._has_bare_name(app)
        return tracker if is_named else None

    def _has_bare_name(self, application: WatchedObject) -> bool:
        """Only one in Argo CD's own namespace does. A tenant's can claim to be, but not to be the oldest."""
        same_names = (*self._apps[application.group_kind, application.name], application)
        at_home = [
            (deploys.created_at, app.uid)
            for app in same_names
            if (deploys := app.facts.deploys) and deploys.is_at_home
        ]
        return bool(at_home) and min(at_home)[1] == application.uid

    def _takes_along(self, app: WatchedObject, obj: WatchedObject) -> bool:
        tracker = self._tracker(app, obj)
        return app.cascades and tracker is not None and not tracker.spared

    def contents(self, obj: WatchedObject, *, orphaning: bool = False) -> Iterator[WatchedObject]:
        """The watched objects that go when this one does."""
        if not self._apps and not obj.facts.deploys:
            yield from self._own_contents(obj, orphaning=orphaning)
            return
        # An application may track a Namespace, and a Namespace may hold an application.
        seen, opened = {obj.uid}, {obj.uid}
        parents = [obj]
        while parents:
            parent = parents.pop()
            for inner in self._own_contents(parent, orphaning=orphaning and parent is obj):
                if inner.uid not in opened and (parent.facts.deploys or inner.facts.deploys):
                    opened.add(inner.uid)
                    parents.append(inner)
                if inner.uid not in seen:
                    seen.add(inner.uid)
                    yield inner

    def _own_contents(self, obj: WatchedObject, *, orphaning: bool) -> Iterator[WatchedObject]:
        """Adds what is composed. A claim's composite is deleted by Crossplane, and so is never orphaned."""
        inside = self._direct_contents(obj, orphaning=orphaning)
        if obj.group_kind in DEFINER_KINDS:
            crds = [crd for crd in self.descendants(obj) if crd.is_a(CRD)]
            inside = chain(inside, *(self._direct_contents(crd, orphaning=False) for crd in crds))
        if obj.facts.crossplane and (obj.facts.crossplane.role == "claim" or not orphaning):
            inside = chain(inside, self.composed(obj))
        if not self._managed and not self._composites:
            return inside
        return iter(dict.fromkeys(each for inner in inside for each in (inner, *self.composed(inner))))

    def _direct_contents(self, obj: WatchedObject, *, orphaning: bool) -> Iterator[WatchedObject]:
        if obj.facts.deploys:
            yield from (inner for inner in self.tracked_by(obj) if self._takes_along(obj, inner))
        if obj.is_a(NAMESPACE):
            yield from self.in_namespace(obj.name)
        elif obj.is_a(CRD):
            yield from self.of_kind(self._kinds_by_crd.get(obj.name, ("", "")))
        elif obj.is_a(VOLUME):
            if claim := self.claim_of(obj):
                yield claim
        elif not orphaning and self._owned[obj.uid]:
            claims = (child for child in self.descendants(obj) if child.is_a(CLAIM))
            yield from (claim for claim in claims if _may_hold_up(claim, obj))

    def parents(self, obj: WatchedObject) -> list[WatchedObject]:
        """The inverse of `contents`, with those that are there without any application first."""
        found = self._own_parents(obj)
        if not self._apps:
            return found

        def deploying(inner: WatchedObject) -> list[WatchedObject]:
            return [app for app in self.apps_of(inner) if self._takes_along(app, inner)]

        def further_out(outer: WatchedObject) -> list[WatchedObject]:
            return deploying(outer) + (self._own_parents(outer) if outer.facts.deploys else [])

        nearest = [app for inner in (obj, *found) for app in deploying(inner)]
        beyond = _closure(nearest, further_out)
        return found + [outer for outer in beyond if outer not in found and outer.uid != obj.uid]

    def _own_parents(self, obj: WatchedObject) -> list[WatchedObject]:
        if not obj.facts.crossplane:
            return self._direct_parents(obj)
        composers = self.composers(obj)
        around = [parent for inner in (obj, *composers) for parent in self._direct_parents(inner)]
        owners = [owner for parent in around if parent.is_a(CRD) for owner in self.ancestors(parent)]
        definers = [owner for owner in owners if owner.group_kind in DEFINER_KINDS]
        return list(dict.fromkeys((*composers, *around, *definers)))

    def _direct_parents(self, obj: WatchedObject) -> list[WatchedObject]:
        found = [
            self.namespace(obj.namespace),
            self.crd(self._crds.get(obj.group_kind) or obj.resource.qualified),
        ]
        if obj.is_a(CLAIM):
            found += [*self.ancestors(obj), self.volume_of(obj)]
        return [parent for parent in found if parent]


def is_saved_volume(obj: WatchedObject) -> bool:
    return obj.is_a(VOLUME) and obj.kept_for is not None


def _is_bound_to(volume: WatchedObject, claim: WatchedObject) -> bool:
    """Replacing a volume from its manifest drops the UID from its claimRef, until the binder writes it
    again."""
    ref = volume.facts.claim_ref
    if ref is None or ref.uid:
        return ref is not None and ref.uid == claim.uid
    names_claim = (ref.namespace, ref.name) == (claim.namespace, claim.name)
    return names_claim and claim.facts.volume == volume.name and claim.facts.bound


def _may_hold_up(claim: WatchedObject, owner: WatchedObject) -> bool:
    """Anyone can name a cluster-scoped owner, and a tenant's guard must not keep that from being deleted."""
    by_cluster_guard = any(name.startswith(names.CLUSTER_GUARD_FINALIZER) for name in claim.finalizers)
    return bool(owner.namespace) or by_cluster_guard


def _template_of(claim: str) -> str:
    template, _, ordinal = claim.rpartition("-")
    return template if ordinal.isdigit() else ""


def _closure(
    start: Iterable[WatchedObject], step: Callable[[WatchedObject], Iterable[WatchedObject]]
) -> list[WatchedObject]:
    found: dict[WatchedObject, None] = {}
    todo = list(start)
    while todo:
        obj = todo.pop()
        if obj not in found:
            found[obj] = None
            todo += step(obj)
    return list(found)
