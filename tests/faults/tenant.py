"""One namespace of the soak: random steps, each checked against a model of what has been promised."""

import base64
import gzip
import json
from collections import Counter
from dataclasses import dataclass

from deletionguard.api import names
from deletionguard.api.resources import NAMESPACE, RECORD, SECRET
from tests.faults.flows import clear_out, submit
from tests.scenarios.steps import APPROVAL, RETAIN, SNAPSHOT_ONLY, delay, is_whole, succeeded
from tests.support import build

_PRESERVING = [[SNAPSHOT_ONLY], [SNAPSHOT_ONLY], [build.SNAPSHOT_GATE], [RETAIN], [SNAPSHOT_ONLY, RETAIN]]
_DECIDING = [[], [], [], [], [APPROVAL], [delay("1s")]]
_LABELS = {"guarded": "yes"}
_TARGETS = [build.selecting(**_LABELS), build.selecting("ConfigMap", **_LABELS)]


@dataclass
class Data:
    """A claim, and the bytes last written to it."""

    claim: dict
    payload: bytes
    handle: str
    comes_back: bool = False  # When it is created again.

    @property
    def name(self):
        return self.claim["metadata"]["name"]


def _record(obj):
    meta = obj["metadata"]
    return RECORD, names.VAULT, names.record_name(obj["kind"], meta["name"], meta["uid"])


class Tenant:
    def __init__(self, rig, approver, random):
        self.kube, self.approver, self.random = rig.kube, approver, random
        self.ns = self.kube.namespace()
        self.counts, self.history = Counter(), []
        self.guard, self.terms = None, {}  # A guard that has gone leaves its terms in force.
        self.live, self.saved = [], []

    def run(self, deletions):
        self.edit_guard()
        while self.counts["deletions"] < deletions:
            steps = {self.edit_guard: 1, self.create: 0 if len(self.live) + len(self.saved) > 2 else 2}
            if self.guard:
                steps |= {self.drop_guard: 1, self.delete_config_maps: 3}
            if self.live:
                steps |= {self.write: 3, self.unlabel: 1, self.delete: 6, self.delete_mounted: 1}
                steps |= {self.delete_and_undo: 1, self.prune: 1}
            if self.saved:
                steps |= {self.restore: 4, self.revert: 4}
            self._do(*self.random.choices(list(steps), list(steps.values())))
        if self.live and self.random.random() < 0.25:
            self._do(self.delete_namespace)
        while self.saved:
            self._do(self.restore)
        for data in self.live:
            self._require_intact(data)
        clear_out(self.kube, self.ns)

    def _do(self, step):
        self.history.append(step.__name__)
        step()

    def _pick(self, among, *, take=False):
        data = self.random.choice(among)
        self.history[-1] += f" {data.name}"
        if among is self.live:
            self._require_intact(data)
        if take:
            among.remove(data)
        return data

    def _require_intact(self, data):
        assert is_whole(self.kube, data.claim), f"P7: nobody deleted {data.name}"
        assert self.kube.read(data.claim) == data.payload, f"{data.name} has lost bytes"

    def _new_name(self):
        return f"data-{len(self.history)}"

    # Guards

    def edit_guard(self, **fixed):
        choose = self.random.choice
        self.terms = {
            "gates": [*choose(_DECIDING), *choose(_PRESERVING)],
            "mode": choose(["Enforce"] * 7 + ["Locked"]),
            "restoreOnRecreate": choose([True, True, False]),
            **fixed,
        }
        guard = self.kube.apply(build.guard(self.ns, *_TARGETS, **self.terms))
        self.guard = self.kube.until(guard, _is_in_force)

    def drop_guard(self):
        self.kube.delete(self.guard)
        self.guard = None

    def unlabel(self):
        self.kube.patch(self._held(self._pick(self.live)), {"metadata": {"labels": None}})

    def _held(self, data):
        """What was made with no guard in force gets one. Nothing else may need that: P4."""
        if not _is_held(data.claim):
            if not self.guard:
                self.edit_guard()
            self.kube.patch(data.claim, {"metadata": {"labels": _LABELS}})
            data.claim = self.kube.until(data.claim, _is_held)
        assert _is_held(self.kube.get(data.claim)), f"P4: {data.name} has lost its finalizer"
        return data.claim

    # Claims

    def create(self):
        self._adopt(self.kube.create(build.claim(self.ns, self._new_name(), labels=_LABELS)))

    def _adopt(self, claim):
        claim = self.kube.bound(claim)
        self.live.append(Data(claim, self.kube.fill(claim), self.kube.handle(claim)))

    def write(self):
        data = self._pick(self.live)
        data.payload = self.kube.fill(data.claim)

    # Deletions

    def _ask(self, obj):
        """Until the DELETE is admitted. P1: it is refused for as long as a gate says no."""
        if self.terms["mode"] == "Locked":
            self._require_refusal(obj, "Locked", dry_run=True)
            self.edit_guard(mode="Enforce")
        gate = self.terms["gates"][0]
        if gate is APPROVAL:
            self._require_refusal(obj, gate["name"])
            succeeded(self.kube.ended(submit(self.approver, build.action(self.ns, "Approve", obj))))
        elif "delay" in gate:
            self._require_refusal(obj, gate["name"], dry_run=True)
            if self.kube.is_admitted(obj):  # An outage made it ask twice, a second apart.
                return
        if gate is APPROVAL or "delay" in gate:
            self.kube.until(*_record(obj), lambda it: it["status"]["phase"] == "Passed")
        self.kube.delete(obj, propagation=self.random.choice(["Background", "Foreground"]))

    def _require_refusal(self, obj, cause, **options):
        assert cause in self.kube.refusal(obj, **options)
        assert is_whole(self.kube, obj), f"P1: {obj['metadata']['name']} is going though it was refused"
        self.counts["refusals"] += 1

    def _delete_a_claim(self):
        data = self._pick(self.live, take=True)
        self._ask(self._held(data))
        return data

    def delete_config_maps(self):
        """What is saved of these is their manifests."""
        maps = [self._config_map(f"{self._new_name()}-{index}") for index in range(3)]
        for obj in maps:
            self._ask(self.kube.until(obj, _is_held))
        for obj in maps:
            self.kube.gone(obj)
            (name,) = self.kube.get(*_record(obj))["status"]["manifest"]["secrets"]
            packed = base64.b64decode(self.kube.get(SECRET, names.VAULT, name)["data"]["manifest"])
            assert json.loads(gzip.decompress(packed))["data"] == obj["data"], "P3: its manifest is not saved"
            self.counts.update(["deletions", "compared", "from a manifest"])

    def _config_map(self, name):
        data = {"payload": self.random.randbytes(256).hex()}
        return self.kube.create(build.config_map(self.ns, name, labels=_LABELS, data=data))

    def _see_off(self, data):
        self.kube.gone(data.claim)
        self._supersede(data.name)
        data.comes_back = self.terms["restoreOnRecreate"]
        self.saved.append(data)
        self.counts["deletions"] += 1

    def _supersede(self, name):
        """Only the last claim of a name comes back by itself, and only once."""
        for each in self.saved:
            each.comes_back &= each.name != name

    def delete(self):
        data = self._delete_a_claim()
        self._see_off(data)

    def prune(self):
        """The commit that removes the claim removes its guard."""
        data = self._delete_a_claim()
        if self.guard:
            self.drop_guard()
        self._see_off(data)

    def delete_mounted(self):
        """P2: the pod writes on after the DELETE."""
        data = self._pick(self.live, take=True)
        pod = self.kube.ready(self.kube.create(build.pod(self.ns, self._new_name(), claims=[data.name])))
        self._ask(self._held(data))
        self.kube.until(*_record(data.claim), lambda it: it["status"]["phase"] == "Saving")
        data.payload = self.kube.fill(data.claim)
        self.kube.delete(pod)
        self._see_off(data)

    def delete_and_undo(self):
        data = self._delete_a_claim()
        self.kube.until(*_record(data.claim), lambda it: it["status"]["phase"] in ("Saving", "Deleted"))
        self.counts["deletions"] += 1
        self._restore(data, data.name)

    def delete_namespace(self):
        """P3. What was saved comes back in a new namespace."""
        for data in self.live:
            self._held(data)
        self.edit_guard(mode="Enforce", gates=self.random.choice(_PRESERVING))
        self.kube.protected(self.guard, len(self.live))
        self.kube.delete(NAMESPACE, None, self.ns)
        self.kube.gone(NAMESPACE, None, self.ns)
        self.counts.update(deletions=len(self.live), namespaces=1)
        old, self.ns = self.ns, self.kube.namespace()
        self.saved, self.live = self.saved + self.live, []
        while self.saved:
            self._restore(self.saved.pop(), f"data-{len(self.saved)}")
        purge = build.action(names.VAULT, "Purge", build.namespace(old))
        succeeded(self.kube.ended(submit(self.kube, purge)))

    # Ways back

    def restore(self):
        data = self._pick(self.saved, take=True)
        is_free = all(each.name != data.name for each in self.live)
        self._restore(data, data.name if is_free and self.random.random() < 0.7 else self._new_name())

    def _restore(self, data, name):
        meta = data.claim["metadata"]
        target = {**build.target(data.claim), "uid": meta["uid"]}
        options = {"name": name}
        if moved := meta["namespace"] != self.ns:
            target["namespace"], options["toNamespace"] = meta["namespace"], self.ns
        action = build.action(names.VAULT if moved else self.ns, "Restore", target, restore=options)
        succeeded(self.kube.ended(submit(self.kube, action)))
        self._compare(data, self.kube.bound(self.ns, name))

    def revert(self):
        """Git makes the claim again. The webhook that fills it fails open, and then the data stays saved."""
        data = self._pick(self.saved)
        if not data.comes_back or any(each.name == data.name for each in self.live):
            return
        self._supersede(data.name)
        made = self.kube.create(build.claim(self.ns, data.name, labels=_LABELS))
        claim = self.kube.bound(made)
        if self.kube.read(claim) is None and not _was_filled(made):
            self.counts["reverts that came back empty"] += 1
            self.kube.until(*_record(data.claim), lambda it: not _is_restoring(it))
            self._adopt(claim)
        else:
            self.counts["reverts"] += 1
            self.saved.remove(data)
            self._compare(data, claim)

    def _compare(self, data, claim):
        assert self.kube.read(claim) == data.payload, f"P3: {data.name} came back without its last bytes"
        self.counts["compared"] += 1
        self.counts["from the volume" if self.kube.handle(claim) == data.handle else "from a snapshot"] += 1
        self._adopt(claim)


def _is_in_force(guard):
    """With only preserving gates it is not Ready, since none applies to its ConfigMaps."""
    return any(
        each["observedGeneration"] == guard["metadata"]["generation"]
        and each["reason"] in ("Guarding", "NoGateApplies")
        for each in guard["status"].get("conditions", ())
    )


def _is_restoring(record):
    return any(each["state"] == "Running" for each in record["status"]["restores"])


def _was_filled(claim):
    """The binder, which sets volumeName too, says so."""
    by_binder = "pv.kubernetes.io/bound-by-controller" in claim["metadata"].get("annotations", {})
    return "dataSource" in claim["spec"] or ("volumeName" in claim["spec"] and not by_binder)


def _is_held(obj):
    return f"{names.GUARD_FINALIZER}guard" in obj["metadata"].get("finalizers", ())
