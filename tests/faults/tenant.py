"""One namespace of the soak: random steps, each checked against a model of what has been promised."""

import base64
import gzip
import json
import time

from deletionguard.api import names
from deletionguard.api.resources import CLAIM, NAMESPACE, RECORD, SECRET, VOLUME
from deletionguard.cache.objects import ClaimRef, PersistentVolume, PersistentVolumeClaim
from tests.faults.flows import clear_out, has_ended, purge_namespace, submit
from tests.faults.tenant_claims import LABELS, is_guarded
from tests.faults.tenant_restores import TenantRestores, by_uid
from tests.support import build, wait_for
from tests.support.custody import HOLD
from tests.support.steps import APPROVAL, succeeded

_STAGE_TIME = 20


def _record(obj):
    meta = obj["metadata"]
    return RECORD, names.VAULT, names.record_name(obj["kind"], meta["name"], meta["uid"])


class Tenant(TenantRestores):
    def run(self, deletions):
        self.edit_guard()
        while self.counts["deletions"] < deletions:
            steps = self._possible_steps()
            self._do(*self.random.choices(list(steps), list(steps.values())))
        if self.live and self.random.random() < 0.25:
            self._do(self.delete_namespace)
        while self.saved:
            self._do(self.restore)
        for data in self.live:
            self._require_intact(data)
            self._take_out_of_git(data)
        self._cancel_restores()
        if not self.guard:  # It lingers, and must be there to be disabled.
            self.edit_guard()
        clear_out(self.kube, self.ns, self.storage.erasure_delay)

    def _possible_steps(self):
        """With their weights."""
        steps = {self.edit_guard: 1, self.create: 0 if len(self.live) + len(self.saved) > 1 else 2}
        if self.guard:
            steps |= {self.drop_guard: 1, self.delete_config_maps: 2}
        if self.live:
            steps |= {
                self.write: 3,
                self.unlabel: 1,
                self.purge_earlier_save: 1,
                self.delete: 6,
                self.prune: 1,
            }
            steps |= {self.delete_held: 1, self.delete_and_undo: 1}
        if self.live and not self.storage.is_static:  # No pod starts on a claim that `replace` has made Lost.
            steps |= {self.delete_mounted: 0.5}
        if self.saved:
            steps |= {self.restore: 3, self.revert: 8, self.lend: 2}
        if self.saved and not self.storage.is_shared:  # There, a claim that goes unbound erases the others.
            steps |= {self.flap: 4, self.restore_and_prune: 1}
        return steps

    def _do(self, step):
        self.history.append(f"{time.strftime('%X')} {step.__name__}")
        step()

    # Deletions

    def _ask(self, obj):
        """Until the DELETE is admitted.

        A replica that is behind may admit it early, or refuse it late. P1 is that the object stays meanwhile.
        """
        propagation = self.random.choice(["Background", "Foreground"])
        is_admitted = self.kube.is_admitted(obj, propagation=propagation)
        if self.stored_spec["mode"] == "Locked" or self.stored_spec["gates"][0] is APPROVAL:
            self.counts["admitted early, and held" if is_admitted else "refusals"] += 1
            assert self.kube.get(obj), f"P1: {obj['metadata']['name']} has gone before its gates passed"
        if self.stored_spec["mode"] == "Locked":
            self._stop_refusing()
        elif self.stored_spec["gates"][0] is APPROVAL:
            succeeded(self.kube.ended(submit(self.approver, build.action(self.ns, "Approve", obj))))
        if not is_admitted:  # Repeating it also confirms who asked, if a fault has hidden that.
            wait_for(lambda: self.kube.is_admitted(obj, propagation=propagation))

    def _delete_a_claim(self):
        data = self._pick(self.live, take=True)
        self._ask(self._held(data))
        return data

    def delete_config_maps(self):
        """What is saved of these is their manifests."""
        maps = [self._config_map() for _ in range(3)]
        for obj in maps:
            self._ask(self.kube.until(obj, is_guarded))
        for obj in maps:
            self.kube.gone(obj)
            (name,) = self.kube.get(*_record(obj))["status"]["manifest"]["secrets"]
            packed = base64.b64decode(self.kube.get(SECRET, names.VAULT, name)["data"]["manifest"])
            assert json.loads(gzip.decompress(packed))["data"] == obj["data"], "P3: its manifest is not saved"
            self.counts.update(["deletions", "compared", "deletions of ConfigMaps"])

    def _config_map(self):
        data = {"payload": self.random.randbytes(256).hex()}
        return self.kube.create(build.config_map(self.ns, self._new_name(), labels=LABELS, data=data))

    def _count_deletion(self, data, kind="guarded claims"):
        data.deletions += 1
        self.counts.update(["deletions", f"deletions of {kind}"])

    def _see_off(self, data):
        self.kube.gone(data.claim)
        self._supersede(data.name)
        data.comes_back = self.stored_spec["restoreOnRecreate"]
        self.saved.append(data)
        self._count_deletion(data)

    def delete(self):
        self._see_off(self._delete_a_claim())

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
        self._fill(data)
        self.kube.delete(pod)
        self._see_off(data)

    def delete_held(self):
        """Another finalizer keeps the claim there after it has been saved."""
        data = self._pick(self.live, take=True)
        self._set_hold(self._held(data), is_on=True)
        self._ask(data.claim)
        self.kube.until(*_record(data.claim), lambda it: it["status"]["phase"] == "Deleted")
        self._dawdle(2)
        self._set_hold(data.claim, is_on=False)
        self._see_off(data)

    def delete_and_undo(self):
        data = self._delete_a_claim()
        self.kube.until(*_record(data.claim), lambda it: it["status"]["phase"] in ("Saving", "Deleted"))
        self._count_deletion(data)
        self._adopt(data, self._restore(data, data.name))

    def delete_namespace(self):
        """P3. What was saved comes back in a new namespace."""
        for data in self.live:
            self._held(data)
        self.edit_guard(mode="Enforce", gates=self.random.choice(self.storage.preserving_gates()))
        self.kube.protected(self.guard, len(self.live))
        wait_for(lambda: self.kube.is_admitted(build.namespace(self.ns)))
        self.kube.gone(NAMESPACE, None, self.ns)
        for data in self.live:
            self._count_deletion(data)
        self.counts["namespaces"] += 1
        old, self.ns = self.ns, self.kube.namespace()
        self.namespaces.append(self.ns)
        self.saved, self.live, self.guard = self.saved + self.live, [], None
        while self.saved:
            data = self.saved.pop()
            self._adopt(data, self._restore(data, self._new_name()))
        purge = purge_namespace(self.kube, names.VAULT, old, self.storage.erasure_delay)
        assert purge["phase"] == "Succeeded", purge

    def purge_earlier_save(self):
        """P9: the claim that was restored from it keeps its bytes."""
        data = self._pick(self.live)
        if data.restored_from:
            submit(self.kube, build.action(self.ns, "Purge", by_uid(data.restored_from)))
            data.restored_from = None
            self.counts["purges"] += 1

    # Claims that come and go while a save is being given to them. Nothing is written to them.

    def flap(self):
        """Git makes the claim again, and prunes it at once."""
        data = self._pick(self.saved)
        if not self._is_free(data.name):
            return
        self._stop_refusing()
        manifest = self._manifest(data.name, data.declared_volume, self.random.choice([LABELS, None, None]))
        manifest["metadata"]["finalizers"] = self.random.choice([[HOLD], [HOLD], []])
        claim = self.kube.create(manifest)
        self._let_restore_reach(
            self.random.choice(["nothing", "the offer", "the offer", "the binding"]), claim
        )
        wait_for(lambda: self.kube.is_admitted(claim))
        if manifest["metadata"]["finalizers"]:
            self._let_restore_reach(self.random.choice(["nothing", "the binding", "the binding"]), claim)
            self._dawdle(3)
            self._set_hold(claim, is_on=False)
        self.kube.gone(claim)
        self._supersede(data.name)
        self._count_deletion(data, "claims that flapped")

    def _let_restore_reach(self, stage, made):
        """So that a slow machine runs the same races. A stage that does not come is given up."""
        caches, deadline = self.kube.caches, time.monotonic() + _STAGE_TIME
        claim = PersistentVolumeClaim(made)
        while stage != "nothing" and claim.volume_name and time.monotonic() < deadline:
            ref = PersistentVolume(caches[VOLUME].get("", claim.volume_name) or {}).claim_ref
            is_offered = ref in (ClaimRef(self.ns, claim.name), ClaimRef(self.ns, claim.name, claim.uid))
            if is_offered and (ref.uid or stage == "the offer"):
                return
            time.sleep(0.03)
        self._dawdle(0.5)

    def restore_and_prune(self):
        """The sync tool prunes the claim that a restore has just made."""
        data = self._pick(self.saved)
        self._stop_refusing()
        action = self._start_restore(data, name := self._new_name())
        claims, actions = self.kube.caches[CLAIM], self.kube.caches[self.kube.resource(action)]
        wait_for(
            lambda: claims.get(self.ns, name) or has_ended(actions.get(self.ns, action["metadata"]["name"]))
        )
        self._dawdle(1)
        self._discard(name)
        self.kube.ended(action)
        self._discard(name)  # The restore may have made it again.
        data.comes_back = False
        self._count_deletion(data, "claims that flapped")

    def lend(self):
        """`restore --as`, a look, and a DELETE. The save must still be there."""
        data = self._pick(self.saved)
        self._stop_refusing()
        self._discard(self._restore(data, self._new_name())["metadata"]["name"])
        data.comes_back = False
        self._count_deletion(data, "lent claims")
