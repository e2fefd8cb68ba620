"""Takes the same steps in an unguarded namespace and a guarded one, and compares what is healthy.

Each step in the guarded namespace comes as soon as the unguarded one has settled, while its saves are still
running. A command that reported success is never run again, and nobody touches anything.
"""

import os
import time
from dataclasses import dataclass, field
from random import Random

import pytest

from deletionguard.api.resources import CLAIM, DEPLOYMENT, NAMESPACE, POD, STATEFUL_SET
from tests.harm import stories
from tests.harm.team import CommandFailed, Team
from tests.support import build, wait_for

SEED = os.environ.get("SEED") or "1"
# Helm will not roll back over an object that the present revision lacks, as a claim that is being saved.
NAME_IS_HELD = "no PersistentVolumeClaim with the name"
long = pytest.mark.skipif(
    not os.environ.get("DELETIONGUARD_LONG"), reason="it takes minutes: see `make no-harm`"
)


class Snapshots:
    """Leaves the storage at its own speed."""

    def stall(self):
        pass

    def resume(self):
        pass


class SlowSnapshots(Snapshots):
    """A class of the stand-in's whose snapshots are not ready until the test says so."""

    def __init__(self, kube):
        self._kube = kube
        self.snapshot_class = kube.create(build.snapshot_class(delaySeconds=0))

    def stall(self):
        self._kube.patch(self.snapshot_class, {"parameters": {"delaySeconds": "3600"}})

    def resume(self):
        self._kube.patch(self.snapshot_class, {"parameters": {"delaySeconds": "0"}})


def guard_everything(kube, ns, *gates, workloads=False):
    """It outlives the namespace, and gives the next one of that name its data, as a revert needs."""
    selector = {"matchLabels": {"kubernetes.io/metadata.name": ns}}
    spec = {"gates": gates, "namespaceSelector": selector, "trustNamespaceName": True}
    more = [build.selecting(kind, "apps/v1") for kind in ("StatefulSet", "Deployment") if workloads]
    return kube.protect(None, build.selecting(), *more, name=ns, count=0, **spec)


@dataclass
class Twins:
    plain: Team
    guarded: Team
    snapshots: Snapshots = field(default_factory=Snapshots)
    refuses: bool = False  # The guard refuses each deletion, and nobody approves one.
    repeated: list = field(default_factory=list)  # The errors of commands that worked only after a save.
    longest_lag: float = 0.0  # From the end of the saves until all was healthy.

    def install(self):
        for team in (self.plain, self.guarded):
            stories.install(team)
        self.compare()

    def tell(self, *told, is_patient=False):
        """Runs the stories side by side. Only a patient team lets the saves end before it asks again."""
        print("; ".join(story.name for story in told))
        self.snapshots.stall()
        for story in told:
            self._step(story, story.away, may_be_refused=self.refuses)
        self._await_plain()
        wait_for(self._has_stopped_its_pods)
        if is_patient:
            self._finish_saves()
        for story in told:
            self._step(story, story.back, may_be_refused=False)
        self.compare()

    def _step(self, story, step, *, may_be_refused):
        step(self.plain)
        if story.waits_for_saves:
            self.snapshots.resume()
        try:
            step(self.guarded)
        except CommandFailed as error:
            if not may_be_refused:
                if NAME_IS_HELD not in str(error):
                    raise
                self.repeated.append(str(error))
                self._finish_saves()
                step(self.guarded)

    def _has_stopped_its_pods(self):
        """A refusal may leave more of them running."""
        assert not self.guarded.leftovers(POD)
        return True

    def _finish_saves(self):
        self.snapshots.resume()

        def have_ended():
            kinds = (CLAIM, STATEFUL_SET, DEPLOYMENT)
            found = [each for kind in kinds for each in self.guarded.kube.list(kind, self.guarded.ns)]
            assert not [each["metadata"]["name"] for each in found if "deletionTimestamp" in each["metadata"]]
            return True

        wait_for(have_ended)

    def _await_plain(self):
        def settled():
            health = self.plain.health()
            assert all(health.values()), f"without a guard: {health}"
            assert not (left := self.plain.leftovers()), f"without a guard: {left}"
            return [health]

        return wait_for(settled)[0]

    def compare(self):
        healthy = self._await_plain()
        self._finish_saves()
        saved_at = time.monotonic()

        def has_caught_up():
            health = self.guarded.health()
            assert not [name for name in healthy if not health.get(name)], f"with a guard: {health}"
            assert not (left := self.guarded.leftovers()), f"with a guard: {left}"
            return True

        wait_for(has_caught_up)
        self.longest_lag = max(self.longest_lag, time.monotonic() - saved_at)

    def delete_namespaces(self):
        print("delete the namespace")
        kube = self.plain.kube
        kube.delete(NAMESPACE, None, self.plain.ns)
        if self.refuses:
            kube.refusal(NAMESPACE, None, self.guarded.ns)
        else:
            kube.delete(NAMESPACE, None, self.guarded.ns)
        for team in [self.plain] if self.refuses else [self.plain, self.guarded]:
            kube.gone(NAMESPACE, None, team.ns)
            kube.namespace(team.ns)
        self.install()

    def run(self, rounds, seed=SEED):
        """Each round tells one story of each application, and none twice before all have been told."""
        random, decks = Random(seed), {name: [] for name in stories.BY_APPLICATION}
        self.install()
        namespace_goes_after = random.randrange(rounds)
        for index in range(rounds):
            for name, deck in decks.items():
                fitting = [
                    it for it in stories.BY_APPLICATION[name] if it.can_be_reverted or not self.refuses
                ]
                deck += [] if deck else random.sample(fitting, len(fitting))
            told = random.sample([deck.pop() for deck in decks.values()], len(decks))
            self.tell(
                *sorted(told, key=lambda story: story.waits_for_saves), is_patient=random.random() < 0.2
            )
            if index == namespace_goes_after:
                self.delete_namespaces()
        print(f"seed {seed}: at most {self.longest_lag:.0f} s after the saves; repeated: {self.repeated}")
