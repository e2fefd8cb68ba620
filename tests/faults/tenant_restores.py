"""The ways by which a tenant of the soak gets its data back. Each compares bytes."""

import time

from deletionguard.api import names
from deletionguard.api.resources import CLAIM, RECORD, VOLUME
from deletionguard.cache.objects import PersistentVolume, PersistentVolumeClaim
from tests.faults.flows import submit
from tests.faults.tenant_claims import Data, TenantClaims, has_bound
from tests.support import build, wait_for

_RESTORE_TRIES = 4
_RECORD_LAG = 10  # Seconds after which a claim that no restore is filling counts as left waiting.


class TenantRestores(TenantClaims):
    def restore(self):
        data = self._pick(self.saved, take=True)
        as_itself = self._is_free(data.name) and self.random.random() < 0.7
        self._adopt(data, self._restore(data, data.name if as_itself else self._new_name()))

    def _start_restore(self, data, name):
        if self.random.random() < 0.8:
            self._cancel_restores()
        target, options = by_uid(data.claim), {"name": name}
        home = data.claim["metadata"]["namespace"]
        if (home, data.name) != (self.ns, name):
            self._take_out_of_git(data)
        if home != self.ns:
            target["namespace"], options["toNamespace"] = home, self.ns
        return submit(self.kube, build.action(self._where_to_act(home), "Restore", target, restore=options))

    def _restore(self, data, name):
        """The invariant. Someone's write may make one restore fail, so it is asked for again."""
        for _ in range(_RESTORE_TRIES):
            status = self.kube.ended(self._start_restore(data, name))["status"]
            if status["phase"] == "Succeeded":
                claim = self.kube.until(CLAIM, self.ns, name, has_bound)
                self._compare(data, claim)
                return claim
            self.history[-1] += f" [as {name}: {status['message']:.90}]"
            self.counts["restores that failed, and were asked for again"] += 1
            self.kube.gone(data.claim)
            self._discard(name)
            self._dawdle(3)
            name = self._new_name()
        raise AssertionError(f"P3: {data.name} cannot be restored: {status['message']}")

    def _cancel_restores(self):
        """Those that wait for a claim which has come and gone. They would end by themselves in time."""
        for ns, name in self._being_restored():
            where, target = self._where_to_act(ns), {**build.target(build.claim(ns, name)), "namespace": ns}
            self.kube.ended(submit(self.kube, build.action(where, "Cancel", target)))
            self.counts["restores cancelled"] += 1

    def _where_to_act(self, home):
        return home if home == self.ns else names.VAULT

    def revert(self):
        """Git makes the claim again. If that does not bring the data, it must still be saved."""
        data = self._pick(self.saved)
        is_left_to_guard = data.comes_back is None and self.stored_spec["restoreOnRecreate"] is not False
        if not (data.comes_back or is_left_to_guard) or not self._is_free(data.name):
            return
        self._supersede(data.name)
        claim = self._settled(self.kube.create(self._manifest(data.name, data.declared_volume)))
        directory = self._directory(claim.raw) if claim.has_bound else None
        if directory and data.is_in(directory) and self._was_filled(claim):
            self.counts["reverts"] += 1
            self.saved.remove(data)
            self._compare(data, claim.raw)
            self._adopt(data, claim.raw)
            return
        is_stale = directory and not self.storage.is_shared and any(directory.iterdir())
        outcome = "were left waiting" if not directory else "were stale" if is_stale else "were empty"
        self.counts[f"reverts that {outcome}"] += 1
        self.history[-1] += f" [{outcome}]"
        print(f"{self.ns}: a revert of {data.name} did not bring its data: {self.history[-4:]}")
        if directory:
            self.live.append(self._fill(Data(claim.raw, directory)))
        else:
            self._discard(claim.name)

    def _was_filled(self, claim):
        """On a shared directory, a new volume shows the old bytes too."""
        return claim.data_source_name or claim.volume_name != f"pvc-{claim.uid}"

    def _settled(self, made):
        """The claim, once no restore is at work on it."""
        began, name = time.monotonic(), made["metadata"]["name"]

        def is_settled(raw):
            claim = PersistentVolumeClaim(raw)
            has_source = claim.volume_name or claim.data_source_name
            is_left = has_source and time.monotonic() > began + _RECORD_LAG
            return (claim.has_bound or is_left) and (self.ns, name) not in self._being_restored()

        return PersistentVolumeClaim(self.kube.until(made, is_settled))

    def _being_restored(self):
        return {
            (restore["namespace"], restore["name"])
            for record in list(self.kube.caches[RECORD].objects.values())
            for restore in record["status"].get("restores", ())
            if restore["namespace"] in self.namespaces and restore["state"] == "Running"
        }

    def _compare(self, data, claim):
        directory = self._directory(claim)
        assert data.is_in(directory), f"P3: {data.name} came back without its last bytes"
        self.counts["compared"] += data.deletions
        self.counts["from the volume" if directory == data.directory else "from a snapshot"] += 1
        data.deletions = 0

    def _adopt(self, data, claim):
        if data.declared_volume not in (None, claim["spec"]["volumeName"]):
            self._take_out_of_git(data)  # A manifest that still named it would ask for the older data.
        restored = Data(claim, self._directory(claim), declared_volume=data.declared_volume)
        restored.restored_from = data.claim
        self.live.append(self._fill(restored))

    def _discard(self, name):
        if claim := self.kube.get(CLAIM, self.ns, name):
            is_on_shared_directory = self.storage.is_shared and has_bound(claim)
            if is_on_shared_directory and self.live:  # Unguarded, its driver would erase their bytes too.
                self._held(Data(claim, self._directory(claim)))
            self._stop_refusing()
            wait_for(lambda: self.kube.is_admitted(claim))
            self.kube.gone(claim)
            if is_on_shared_directory:  # Or the directory would be erased under the next claim.
                volume = claim["spec"]["volumeName"]
                wait_for(lambda: _is_gone_or_retained(self.kube.get(VOLUME, None, volume)))


def by_uid(claim):
    return {**build.target(claim), "uid": claim["metadata"]["uid"]}


def _is_gone_or_retained(volume):
    return not volume or PersistentVolume(volume).reclaim_policy == "Retain"
