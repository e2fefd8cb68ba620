"""Tells a story on a real API server, so that the soak has the steps and the oracle of tests/lineage."""

import time

from deletionguard.api import names
from deletionguard.api.record import Record
from deletionguard.api.resources import (
    CLAIM,
    CLUSTER_GUARD,
    DEPLOYMENT,
    NAMESPACE,
    POD,
    RECORD,
    SECRET,
    SNAPSHOT,
    STATEFUL_SET,
)
from deletionguard.cache.objects import ApiObject, PersistentVolumeClaim
from tests.faults.flows import purge_namespace, submit
from tests.faults.tenant_claims import is_in_force
from tests.lineage import manifests
from tests.lineage.manifests import SECRET_NAME
from tests.lineage.story import MEMBERS, Seen, Story
from tests.support import build, wait_for
from tests.support.kube import FILE
from tests.support.steps import UNUSED

PREFIX = "story"  # The bystanders leave such a namespace alone, since its oracle allows no doubt.
_BEGINNING = "2000-01-01T00:00:00Z"
_TRIES = 4
_FILLED_IN = 30  # Seconds, which cover a change of leader.


class RealWorld:
    has_a_clock = False

    def __init__(self, kube, storage, runner, on_restart):
        self.kube, self.storage, self.runner, self.restart_operator = kube, storage, runner, on_restart
        self.ns = kube.namespace(build.unique(PREFIX))
        self.elsewhere = kube.namespace(f"{self.ns}-elsewhere")
        self._guards = {}  # Those that hold, by their finalizers.
        self._awaited = set()

    def _place(self, name):
        return (self.elsewhere if "/" in name else self.ns), name.rpartition("/")[2]

    def _claim(self, name):
        return self.kube.get(CLAIM, *self._place(name))

    # Looking

    def eventually(self, check):
        return wait_for(lambda: [check()])[0]

    def look(self, name):
        """Fails while the product is still at work on the claim."""
        place = self._place(name)
        claim = PersistentVolumeClaim(self.kube.caches[CLAIM].get(*place) or {})
        assert place not in self._being_restored(), f"{name} is being restored"
        if not claim:
            return None
        assert not claim.is_terminating, f"P6: {name} does not go"
        assert claim.is_bound or claim.awaits_save, f"P6: {name} is stuck"
        assert claim.is_scratch or "/" in name or self._guards.keys() <= set(claim.finalizers), "P4"
        file = claim.is_bound and self._file(claim)
        return Seen(claim.uid, claim.awaits_save, file.read_text() if file and file.exists() else None)

    def give_time_to_fill(self, claim, saves):
        """The claim may get one of these saves or go on waiting, and only time tells the two apart."""
        if (occasion := (claim.uid, *sorted(save.uid for save in saves))) not in self._awaited:
            self._awaited.add(occasion)
            until = time.monotonic() + _FILLED_IN
            wait_for(lambda: not self.look(claim.wish.name).waits or time.monotonic() > until)

    def _file(self, claim):
        volume = self.kube.caches[self.kube.resource("pv")].get("", claim.volume_name)
        assert volume, f"volume {claim.volume_name} has not been seen yet"
        return self.kube.sandbox.volumes / volume["spec"]["csi"]["volumeHandle"] / FILE

    def _records(self):
        every = list(self.kube.caches[RECORD].objects.values())
        return [each for each in every if each["spec"]["target"].get("namespace", "").startswith(self.ns)]

    def _being_restored(self):
        return {
            (restore["namespace"], restore["name"])
            for record in self._records()
            for restore in record["status"].get("restores", ())
            if restore["state"] == "Running"
        }

    def password(self):
        return manifests.password_in(self.kube.get(SECRET, self.ns, SECRET_NAME))

    def require_saved(self, save):
        """Asks only the record. `StoryTenant.run` restores each save in the end."""
        status = {each["spec"]["target"]["uid"]: each["status"] for each in self._records()}.get(save.uid, {})
        copies = [status.get("volume", {}), *status.get("snapshots", ())]
        assert {"Parked", "Ready"} & {copy.get("state") for copy in copies}, f"P3: {save} is not saved"

    def write(self, name, data):
        wait_for(lambda: self._file(PersistentVolumeClaim(self._claim(name)))).write_text(data)

    # Guards

    def set_guard(self, name, terms, **options):
        name, snapshot_class = f"{self.ns}-{name}", self.storage.snapshot_class
        guard = self.kube.apply(
            manifests.guard(self.ns, name, terms, snapshot_class=snapshot_class, **options)
        )
        self._guards.pop(finalizer := names.CLUSTER_GUARD_FINALIZER + name, None)
        if options.get("mode") == "Disabled":
            self.kube.protected(guard, 0)
        else:
            self._guards[finalizer] = self.kube.until(guard, is_in_force)
        self._let_replicas_see_it()

    def drop_gate(self, name, terms):
        self.set_guard(name, terms, gates=[UNUSED])

    def delete_guard(self, name):
        self.kube.delete(CLUSTER_GUARD, None, name := f"{self.ns}-{name}")
        self.kube.gone(CLUSTER_GUARD, None, name)
        del self._guards[names.CLUSTER_GUARD_FINALIZER + name]
        self._let_replicas_see_it()

    def _let_replicas_see_it(self):
        """Nothing tells when a follower's delayed watch has caught up, and the oracle knows no delay."""
        time.sleep(3)

    # Claims

    def create_claim(self, wish, snapshot_of=None):
        snapshot = snapshot_of and self.kube.until(
            self.kube.create(
                build.snapshot(self.ns, "latest", of=snapshot_of, snapshot_class=self.storage.snapshot_class)
            ),
            lambda it: it["status"]["readyToUse"],
        )
        manifest = manifests.claim(self.ns, wish, self.storage.storage_class, snapshot and "latest")
        claim = self._seen(self.kube.create(manifest))
        if snapshot:
            self.kube.bound(claim)
            self._remove(snapshot)
            time.sleep(1)  # Kubernetes gives times in whole seconds, and no backup ends in the one it began.

    def _seen(self, claim):
        return self.kube.until(claim, bool)

    def _remove(self, *what):
        if obj := self.kube.get(*what):
            wait_for(lambda: self.kube.is_admitted(obj))
            self.kube.gone(obj)

    def delete_claim(self, name, *, set_aside=False):
        claim = self._claim(name)
        if set_aside:
            self.kube.patch(claim, {"metadata": {"annotations": {names.SET_ASIDE: ApiObject(claim).uid}}})
        self._await_name_taken(PersistentVolumeClaim(claim))
        self._remove(claim)

    def _await_name_taken(self, claim):
        """An unguarded claim leaves no record, and the replicas that have seen it may be killed."""

        def is_still_due(record):
            target = record.spec.target
            is_of_name = (target.home, target.name) == (claim.namespace, claim.name)
            return is_of_name and target.uid != claim.uid and record.leads_from_its_name

        if claim.is_bound and self._guards.keys().isdisjoint(claim.finalizers):
            wait_for(lambda: not any(is_still_due(Record.parse(it)) for it in self._records()))

    # The chart

    def apply_secret(self, password, manager="helm"):
        self.kube.run(self.kube.client.apply(SECRET, manifests.secret(self.ns, password), manager))

    def rotate(self, password, *, by_recreating):
        if by_recreating:
            self._remove(SECRET, self.ns, SECRET_NAME)
            self.kube.create(manifests.secret(self.ns, password))
        else:
            self.kube.patch(
                SECRET, self.ns, SECRET_NAME, {"data": manifests.secret(self.ns, password)["data"]}
            )

    def await_copy(self, claim):
        """A Secret that goes before the operator has seen it cannot be saved."""

        def is_kept():
            copies = list(self.kube.caches[SECRET].objects.values())
            own = (raw for raw in copies if claim.uid in ApiObject(raw).annotations.get(names.KEPT_FROM, ""))
            return claim.password in map(manifests.password_in, own)

        wait_for(is_kept, f"a copy of the Secret of {claim}")

    def apply_app(self, claim_name):
        app = manifests.app(self.ns, claim_name)
        self.kube.patch(app, {"spec": app["spec"]}) if self.kube.get(app) else self.kube.create(app)

    def remove_app(self):
        self._remove(DEPLOYMENT, self.ns, "app")
        self._remove(SECRET, self.ns, SECRET_NAME)

    # The StatefulSet

    def scale(self, replicas, size):
        wanted = manifests.stateful_set(self.ns, replicas, size, self.storage.storage_class)
        if old := self.kube.get(wanted):
            going = [self._claim(name) for name in MEMBERS[replicas : old["spec"]["replicas"]]]
            self._await_pods(MEMBERS[: old["spec"]["replicas"]])
            self.kube.patch(old, {"spec": {"replicas": replicas}})
            for claim in going:
                self.kube.gone(claim)
        else:
            self.kube.create(wanted)
        self._await_pods(MEMBERS[:replicas])

    def _await_pods(self, members):
        for name in members:
            seen = wait_for(lambda name=name: self.look(name))
            self.kube.until(POD, self.ns, name.removeprefix("data-"), bool)
            if not seen.waits:
                self.kube.ready(POD, self.ns, name.removeprefix("data-"))

    def reset_member(self, name):
        self._await_pods(MEMBERS)
        claim = self._claim(name)
        wait_for(lambda: self.kube.is_admitted(claim))
        self._remove(POD, self.ns, name.removeprefix("data-"))
        self.kube.gone(claim)
        self._await_pods([name])

    def remove_set(self):
        self._await_pods(MEMBERS)
        claims = [self._claim(name) for name in MEMBERS]
        self._remove(STATEFUL_SET, self.ns, "db")
        for claim in claims:
            self.kube.gone(claim)

    # The namespace and the cluster

    def recreate_namespace(self, *, by_service_account):
        deleter = self.runner if by_service_account else self.kube
        wait_for(lambda: deleter.is_admitted(build.namespace(self.ns)))
        self.kube.gone(NAMESPACE, None, self.ns)
        self.kube.namespace(self.ns)
        self._let_replicas_see_it()

    def export_and_import(self):
        """There is one cluster, so the import must find each copy on record, and change nothing."""
        exported = self._command("history", "--export", "-o", "json", "-n", self.ns)
        self._command("import", "-", stdin=exported.stdout)
        return False

    # Commands

    def _command(self, *arguments, **options):
        """Runs it again if it fails, as its messages advise. The story looks at what comes of it."""
        for _ in range(_TRIES):
            result = self.kube.cli(*arguments, check=False, **options)
            assert "Traceback" not in result.stderr, result.stderr
            if not any(words in result.stderr for words in ("Try again", "webhook", "connect")):
                break
            wait_for(lambda: self.kube.get(NAMESPACE, None, names.VAULT), "the API server to answer")
        self.said = result.stderr
        return result

    def restore(self, what, *, into=None, uid=None, replace=False, since=False, trusts_name=False):
        home, name = self._place(what.removeprefix("pvc/"))
        words = [f"ns/{self.ns}"] if what == "ns" else [f"pvc/{name}", "-n", home]
        if into:
            words += ["--to-namespace", self._place(into)[0], "--as", self._place(into)[1]]
        words += ["--uid", uid] * bool(uid) + ["--replace"] * replace + ["--since", _BEGINNING] * since
        self._command("restore", *words, *["--trust-namespace-name"] * trusts_name, "--yes")
        for namespace in (self.ns, self.elsewhere):
            for claim in self.kube.list(CLAIM, namespace):
                self.kube.until(claim, lambda it, claim=claim: ApiObject(it).uid == ApiObject(claim).uid)

    def read_as_snapshot(self, save):
        home, name = self._place(save.wish.name)
        self._command(
            "restore", f"pvc/{name}", "-n", home, "--uid", save.uid, "--as-snapshot", "--as", "offered"
        )
        reader = save.wish._replace(name="reader", is_scratch=True, restore_from=None)
        claim = self.kube.create(manifests.claim(home, reader, self.storage.storage_class, "offered"))
        data = self.kube.read(claim)
        self._remove(claim)
        self._remove(SNAPSHOT, home, "offered")
        return data and data.decode()

    def _act(self, type, name, uid=None, **spec):
        home, name = self._place(name)
        target = {**build.target(build.claim(home, name)), "namespace": home, **({"uid": uid} if uid else {})}
        status = self.kube.ended(submit(self.kube, build.action(names.VAULT, type, target, **spec)))["status"]
        assert status["phase"] == "Succeeded", status

    def purge(self, name, uid):
        self._act("Purge", name, uid)

    def start_empty(self, name):
        self._act("Restore", name, restore={"startEmpty": True})

    def clear_out(self):
        for guard in self.kube.list(CLUSTER_GUARD):
            if ApiObject(guard).name.startswith(self.ns):
                self.kube.protected(self.kube.patch(guard, {"spec": {"mode": "Disabled"}}), 0)
                self.kube.delete(guard)
        for namespace in (self.ns, self.elsewhere):
            self._remove(NAMESPACE, None, namespace)
        for namespace in (self.ns, self.elsewhere):
            purge = purge_namespace(self.kube, names.VAULT, namespace)
            assert purge["phase"] == "Succeeded" or "nothing is saved" in purge["message"], purge


class StoryTenant:
    def __init__(self, world, random):
        self.world, self.random, self.story = world, random, Story(world, random.choice)
        self.ns, self.namespaces, self.storage = world.ns, [world.ns, world.elsewhere], world.storage
        self.stored_spec, self.counts = self.story.oracle.guards, self.story.counts

    @property
    def history(self):
        return [" ".join(self.story.history), getattr(self.world, "said", "")]

    def run(self, deletions):
        self.story.begin()
        while self.counts["deletions"] < deletions:
            self.story.take_any(self.random)
        self.story.restore_every_save()
        self.world.clear_out()
