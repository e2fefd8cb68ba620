"""A story's world in memory: people's steps, carried out on values and the product's own decisions."""

import contextlib
import functools
from datetime import timedelta

import orjson

from deletionguard.api import names
from deletionguard.api.action import RestoreOptions
from deletionguard.api.base import stamp
from deletionguard.api.gates import Gate
from deletionguard.api.guard import GuardSpec
from deletionguard.api.record import Restore
from deletionguard.api.resources import (
    CLAIM,
    DEPLOYMENT,
    NAMESPACE,
    POD,
    SECRET,
    SNAPSHOT,
    SNAPSHOT_CLASS,
    STATEFUL_SET,
)
from deletionguard.cache.objects import PersistentVolumeClaim
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.plugin import export_file, restore_plan
from deletionguard.plugin.errors import Problem
from deletionguard.plugin.import_saves import ImportPlanner
from deletionguard.plugin.objects import Target
from deletionguard.plugin.records import Records, happened_at
from deletionguard.plugin.restore_request import RestoreRequest
from deletionguard.plugin.waiting import Waiter
from deletionguard.saves import catalog, housekeeping
from deletionguard.secrets import needs
from tests.lineage import manifests
from tests.lineage.controllers import Operator
from tests.lineage.manifests import SECRET_NAME
from tests.lineage.oracle import Wish
from tests.lineage.story import MEMBERS, Seen
from tests.lineage.values import CLASS, Store, run
from tests.support import build
from tests.support.observed import merged
from tests.support.steps import UNUSED
from tests.support.values import START

NS = "prod"
_COLLECTOR = "system:serviceaccount:kube-system:generic-garbage-collector"


def _place(name):
    namespace, _, name = name.rpartition("/")
    return namespace or NS, name


def _written_by(manager, raw, fields):
    return merged(raw, {"metadata": {"managedFields": [{"manager": manager, "fieldsV1": fields}]}})


@functools.cache
def _guard_spec(name, terms, **options):
    return GuardSpec.model_validate(manifests.guard(NS, name, terms, snapshot_class=CLASS, **options)["spec"])


class _Vault(Records):
    async def stored_in(self, namespace):
        return sorted(self.state.records.values(), key=happened_at)


class Memory:
    has_a_clock = True

    def __init__(self):
        self.store = Store()
        self.operator = Operator(self.store)
        self._make_namespaces("kube-system", "elsewhere", NS)

    def _make_namespaces(self, *namespaces):
        for name in namespaces:
            self.store.put(NAMESPACE, build.namespace(name, labels={"kubernetes.io/metadata.name": name}))

    # Looking

    def eventually(self, check):
        return check()

    def look(self, name):
        claim = PersistentVolumeClaim(self.store.find(CLAIM, *_place(name)) or {})
        assert not claim or claim.is_bound or claim.awaits_save, f"P6: {name} is stuck"
        data = self.store.disks.get(claim.volume_name, "an erased disk") if claim.is_bound else None
        return Seen(claim.uid, claim.awaits_save, data) if claim else None

    def password(self):
        return manifests.password_in(self.store.find(SECRET, NS, SECRET_NAME))

    def give_time_to_fill(self, claim, saves):
        """Here all has settled after each step."""

    def await_copy(self, claim):
        """Does nothing, since the operator is never late."""

    def require_saved(self, promised):
        """Compares the bytes and the password that a restore would choose."""
        state, (namespace, name) = self.store.state, _place(promised.wish.name)
        save = catalog.choose_save(catalog.saves_in([state.records[promised.uid]]), name, promised.uid)
        assert save, f"P3: {promised} is not saved"
        save = catalog.present_holder(save, state.records)
        entry = Restore(id="", claim=name, namespace=namespace, namespace_uid="", name="", at=START)
        source = catalog.choose_source(save, entry)
        handle = save.volume.handle if isinstance(source, catalog.OwnVolume) else source.handle
        kept = needs.saved_with(state, save.record, name).get(SECRET_NAME)
        secret = kept and self.store.find(SECRET, names.VAULT, kept.name)
        data, password = self.store.disks.get(handle), manifests.password_in(secret)
        assert data == promised.data, f"P3: {promised} would be restored with {data}"
        assert promised.password in (None, password), f"P3: {promised} would be restored with {password}"

    def write(self, name, data):
        self.store.disks[self.store.find(CLAIM, *_place(name))["spec"]["volumeName"]] = data

    # Guards

    def set_guard(self, name, terms, **options):
        self.operator.store_guard(GuardKey("", name), _guard_spec(name, terms, **options))
        self._settle()

    def drop_gate(self, name, terms):
        spec = _guard_spec(name, terms).model_copy(update={"gates": [Gate.model_validate(UNUSED)]})
        self.operator.store_guard(GuardKey("", name), spec)
        self._settle()

    def delete_guard(self, name):
        self.operator.store_guard(GuardKey("", name), None)
        self._settle()

    def _settle(self, **options):
        self.operator.settle(**options)
        self._run_pods()

    # Claims

    def create_claim(self, wish, snapshot_of=None, manager="helm", **meta):
        store, source = self.store, snapshot_of and "latest"
        if snapshot_of:
            store.take_snapshot(
                NS, source, store.find(CLAIM, NS, snapshot_of)["spec"]["volumeName"], snapshot_of
            )
        raw = merged(manifests.claim(NS, wish, CLASS, source), {"metadata": meta})
        store.add(
            CLAIM, self.operator.admit_claim(_written_by(manager, raw, {"f:spec": {"f:accessModes": {}}}))
        )
        store.bind_and_erase()
        self._settle()

    def delete_claim(self, name, *, set_aside=False):
        if set_aside:
            self._set_aside(self.store.find(CLAIM, *_place(name)))
        self.operator.delete_claims([_place(name)], "ana")
        self._settle()

    def _set_aside(self, raw):
        self.store.edit(CLAIM, raw, {"metadata": {"annotations": {names.SET_ASIDE: raw["metadata"]["uid"]}}})

    # The chart

    def apply_secret(self, password, manager="helm"):
        old, new = self.store.find(SECRET, NS, SECRET_NAME), manifests.secret(NS, password)
        new = _written_by(manager, merged(old, new), {"f:data": {"f:password": {}}})
        self.store.put(SECRET, self.operator.admit_secret(new, old, manager))
        self._settle()

    def rotate(self, password, *, by_recreating):
        if by_recreating:
            self.store.drop(SECRET, NS, SECRET_NAME)
        self.apply_secret(password, "kubectl-create" if by_recreating else "kubectl-edit")

    def apply_app(self, claim_name):
        self.store.edit(DEPLOYMENT, self.store.find(DEPLOYMENT, NS, "app"), manifests.app(NS, claim_name))
        self._settle()

    def remove_app(self):
        self.store.drop(DEPLOYMENT, NS, "app")
        self.store.drop(SECRET, NS, SECRET_NAME)

    # The StatefulSet

    def scale(self, replicas, size):
        store, wanted = self.store, manifests.stateful_set(NS, replicas, size, CLASS)
        store.edit(STATEFUL_SET, store.find(STATEFUL_SET, NS, "db"), wanted)
        self._size, going = size, []
        for index, name in enumerate(MEMBERS):
            if index >= replicas and (pod := store.state.graph.get(POD.group_kind, NS, f"db-{index}")):
                owners = [pod.ref.dump()]
                store.edit(CLAIM, store.find(CLAIM, NS, name), {"metadata": {"ownerReferences": owners}})
                store.drop(POD, NS, pod.name)
                going.append((NS, name))
        self.operator.delete_claims(going, _COLLECTOR)
        for name in MEMBERS[:replicas]:
            self._make_member(name)
        self._settle()

    def _make_member(self, name):
        if not self.store.find(CLAIM, NS, name):
            owner = self.store.state.graph.get(STATEFUL_SET.group_kind, NS, "db").ref.dump()
            self.create_claim(
                Wish(name, self._size), manager="kube-controller-manager", ownerReferences=[owner]
            )

    def _run_pods(self):
        graph = self.store.state.graph
        workload = graph.get(STATEFUL_SET.group_kind, NS, "db")
        for index in workload.facts.ordinals if workload else ():
            claim, pod = graph.claim(NS, MEMBERS[index]), graph.get(POD.group_kind, NS, f"db-{index}")
            node = "node" if claim and claim.facts.bound else None
            if claim and (pod is None or pod.facts.node != node):
                raw = build.pod(NS, f"db-{index}", claims=[claim.name], nodeName=node)
                changes = merged(raw, {"metadata": {"ownerReferences": [workload.ref.dump()]}})
                self.store.edit(POD, self.store.find(POD, NS, f"db-{index}"), changes)

    def reset_member(self, name):
        self.store.drop(POD, NS, name.removeprefix("data-"))
        self.delete_claim(name)
        self._make_member(name)

    def remove_set(self):
        self._drop_all(STATEFUL_SET, POD)
        self.operator.delete_claims([(NS, name) for name in MEMBERS], _COLLECTOR)
        self._settle()

    def _drop_all(self, *resources):
        for resource in resources:
            for place in [place for place in self.store.objects[resource] if place[0] == NS]:
                self.store.drop(resource, *place)

    # The namespace, the cluster and time

    def recreate_namespace(self, *, by_service_account):
        store = self.store
        store.edit(
            NAMESPACE, store.find(NAMESPACE, None, NS), {"metadata": {"deletionTimestamp": stamp(store.now)}}
        )
        self._drop_all(DEPLOYMENT, STATEFUL_SET, POD, SECRET, SNAPSHOT)
        by = "system:serviceaccount:ci:runner" if by_service_account else "ana"
        claims = [place for place in store.objects[CLAIM] if place[0] == NS]
        self.operator.delete_claims(claims, by, store.state.graph.namespace(NS).ref)
        store.drop(NAMESPACE, None, NS)
        self._make_namespaces(NS)
        self._settle()

    def wait(self, hours):
        self.store.now += timedelta(hours=hours)
        self._settle(everything=True)

    def restart_operator(self):
        self.store.list_again()
        self.operator.restart()
        self._settle(everything=True)

    def export_and_import(self):
        """Moves to a new cluster on the same storage, which has the same guards."""
        store, access = self.store, self.operator.access
        file = orjson.dumps(export_file.export(sorted(store.state.records.values(), key=happened_at)))
        guards = {key: stored.spec for key, stored in store.state.stored_specs.items() if stored.spec}
        store.forget_all()
        self.operator.restart()
        self._make_namespaces("kube-system", "elsewhere", NS)
        for key, spec in guards.items():
            self.operator.store_guard(key, spec)
        planner = ImportPlanner([], [], list(store.objects[SNAPSHOT_CLASS].values()))
        for step in planner.plan(
            export_file.records_in(export_file.read(file, "the export"), take_over=True)
        ):
            assert step.result != "Refused", step.summary()
            if step.result == "Imported":
                store.add(step.resource, step.to_create)
                run(housekeeping.rebuild_record(access, access, step.record.name))
        store.bind_and_erase()
        self._settle()
        return True

    # Commands

    def restore(self, what, *, into=None, since=False, trusts_name=False, **flags):
        target = (
            Target(NAMESPACE, None, NS) if what == "ns" else Target(CLAIM, *_place(what.removeprefix("pvc/")))
        )
        namespace, name = _place(into) if into else (None, None)
        request = RestoreRequest(
            target, name, namespace, since=START if since else None, trust_namespace_name=trusts_name, **flags
        )
        vault = _Vault(self.operator.access.client)
        vault.state = self.store.state
        with contextlib.suppress(Problem):
            (plan,) = run(restore_plan.plan_all(vault, [request], Waiter()))
            for step in plan.steps:
                save, options = step.save, request.options(step.newer)
                if step.newer:
                    self._set_aside(step.newer)
                if self.operator.act("Restore", save.namespace, save.name, save.uid, options) and step.newer:
                    self.delete_claim(step.newer["metadata"]["name"])
                self._settle()

    def read_as_snapshot(self, save):
        name, uid = save.wish.name, save.uid
        self.operator.act("Restore", *_place(name), uid, RestoreOptions(name="offered", as_snapshot=True))
        self._settle()
        snapshot = self.store.drop(SNAPSHOT, _place(name)[0], "offered")
        return snapshot and self.store.data_of(snapshot)

    def purge(self, name, uid):
        self.operator.act("Purge", *_place(name), uid)
        self._settle()

    def start_empty(self, name):
        self.operator.act("Restore", NS, name, restore=RestoreOptions(start_empty=True))
        self._settle()
