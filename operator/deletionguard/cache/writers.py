"""Whether every pod that wrote to a claim is known to have stopped.

A kubelet reports a pod as Succeeded or Failed before it removes it. A pod that leaves the API without that
was deleted by force, and its containers may still run. A VolumeAttachment shows when its node unmounts, but a
driver that needs no attachment leaves no sign.
"""

from collections.abc import Iterable

from deletionguard.api.record import Ref
from deletionguard.api.resources import ATTACHMENT, CLAIM, POD, VOLUME
from deletionguard.cache.graph import ObjectGraph
from deletionguard.cache.watched import WatchedObject


class Writers:
    """What this replica has seen of pods and attachments that have gone.

    A restart forgets it, except for `forced`, which the leader stores.
    """

    def __init__(self) -> None:
        self.forced: dict[str, str] = {}  # By the claim's UID: the last pod that was deleted by force.
        self._stopped: dict[str, set[str]] = {}  # By a Terminating claim's UID: the pods that ended well.
        self._detached: set[str] = set()  # Volumes whose driver shows when a node unmounts.

    def note_departure(self, gone: WatchedObject, graph: ObjectGraph) -> None:
        if gone.is_a(POD):
            for name in gone.facts.mounts:
                if claim := graph.claim(gone.namespace, name):
                    self._note_pod(gone, claim)
        elif gone.is_a(ATTACHMENT):
            if volume := graph.volume(gone.facts.volume):
                self._detached.add(volume.name)
        elif gone.is_a(VOLUME):
            self._detached.discard(gone.name)
        elif gone.is_a(CLAIM):
            self.forced.pop(gone.uid, None)
            self._stopped.pop(gone.uid, None)

    def _note_pod(self, pod: WatchedObject, claim: WatchedObject) -> None:
        if may_write(pod):
            self.forced[claim.uid] = f"pod {pod.name} was deleted by force on node {pod.facts.node}"
        elif claim.deleted_at:
            self._stopped.setdefault(claim.uid, set()).add(pod.uid)

    def doubt(self, claim: WatchedObject, awaited: Iterable[Ref], graph: ObjectGraph) -> str | None:
        """Why a pod may still write to this claim, though the API shows none that does."""
        volume = claim.facts.volume or ""
        if volume in self._detached or graph.nodes_attaching(volume):
            return None
        if claim.uid in self.forced:
            return self.forced[claim.uid]
        stopped = self._stopped.get(claim.uid, set())
        for pod in awaited:
            if pod.uid not in stopped and pod.uid not in graph.by_uid:
                return f"pod {pod.name} was deleted while the operator was down, so it was not seen to stop"
        return None


def may_write(pod: WatchedObject) -> bool:
    return pod.facts.node is not None and not pod.facts.finished
