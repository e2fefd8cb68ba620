"""Whether every pod that wrote to a claim is known to have stopped."""

import pytest

from deletionguard.api.resources import ATTACHMENT, POD, VOLUME
from deletionguard.cache.writers import Writers
from tests.support.values import START, held_claim, state_of, watched

GOING = held_claim(deleted_at=START, spec={"volumeName": "pv"})
DISK = watched(VOLUME, "pv")
ATTACHED = watched(ATTACHMENT, "va", spec={"nodeName": "n1", "source": {"persistentVolumeName": "pv"}})


def pod(phase, name="db-0", node="n1", claim="data"):
    spec = {"nodeName": node, "volumes": [{"persistentVolumeClaim": {"claimName": claim}}]}
    return watched(POD, name, spec=spec, status={"phase": phase})


@pytest.mark.parametrize(
    ("gone", "awaited", "present", "doubt"),
    [
        pytest.param([], [], [], None, id="no pod ever"),
        pytest.param([pod("Succeeded")], [pod("Running")], [], None, id="it ended well"),
        pytest.param([pod("Failed")], [pod("Running")], [], None, id="it was killed"),
        pytest.param([pod("Pending", node=None)], [], [], None, id="it never had a node"),
        pytest.param([pod("Running", claim="logs")], [], [], None, id="it had another claim"),
        pytest.param([pod("Running")], [], [], "db-0 was deleted by force on node n1", id="forced"),
        pytest.param([pod("Running"), pod("Succeeded", "db-1")], [], [], "by force", id="forced earlier"),
        pytest.param([], [pod("Running")], [], "not seen to stop", id="it went during a restart"),
        pytest.param([pod("Failed", "db-1")], [pod("Running")], [], "db-0 was", id="only another was seen"),
        pytest.param([], [pod("Running")], [pod("Succeeded")], None, id="it is there, and has ended"),
        pytest.param([pod("Running")], [], [ATTACHED], None, id="the attachment will tell"),
        pytest.param([pod("Running"), ATTACHED], [], [], None, id="its node has let go"),
        pytest.param([ATTACHED, DISK, pod("Running")], [], [], "by force", id="that was another volume"),
    ],
)
def test_when_a_pod_may_still_write(gone, awaited, present, doubt):
    graph = state_of(GOING, DISK, *present).graph
    writers = Writers()
    for obj in gone:
        writers.note_departure(obj, graph)
    found = writers.doubt(GOING, [obj.ref for obj in awaited], graph)
    assert doubt in found if doubt else found is None


def test_a_forced_deletion_is_held_against_one_claim_and_not_against_its_namesake():
    graph = state_of(GOING).graph
    writers = Writers()
    writers.note_departure(pod("Running"), graph)
    assert writers.doubt(GOING, [], graph)
    assert writers.doubt(held_claim(uid="another"), [], graph) is None
