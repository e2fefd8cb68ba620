"""A pod that goes on writing after it is told to stop."""

import os

from deletionguard.api.resources import ATTACHMENT
from tests.support import build
from tests.support.kube import FILE
from tests.support.waiting import wait_for

# It ignores SIGTERM. Once the file `last` appears, it makes that its payload and ends.
_SCRIPT = (
    "trap '' TERM; until test -e /data/last; do printf . >>/data/beats; sleep 0.05; done; "
    f"cat /data/last >/data/{FILE}"
)


class Writer:
    """Starts the pod, and returns when it writes."""

    def __init__(self, kube, claim, *, grace=600):
        self._kube, self._files = kube, kube.files(claim)
        options = {"restartPolicy": "Never", "terminationGracePeriodSeconds": grace}
        meta = claim["metadata"]
        pod = build.pod(meta["namespace"], "writer", script=_SCRIPT, claims=[meta["name"]], **options)
        self.pod = kube.ready(kube.create(pod))
        wait_for((self._files / "beats").exists)

    def delete_by_force(self):
        """As someone does who has deleted it, and lost patience."""
        self._kube.delete(self.pod)
        self._kube.delete(self.pod, grace=0)
        self._kube.gone(self.pod)

    def still_writes(self):
        beats = self._files / "beats"
        before = beats.stat().st_size
        wait_for(lambda: beats.stat().st_size > before + 2)

    def finish(self):
        """Has the process write new bytes as its last act, and returns them."""
        data = os.urandom(4096)
        (self._files / "next").write_bytes(data)
        # Opened first, because an unguarded volume is erased as soon as the process has ended.
        with (self._files / FILE).open("a+b") as payload:
            (self._files / "next").rename(self._files / "last")
            wait_for(lambda: os.pread(payload.fileno(), len(data) + 1, 0) == data)
        return data


def attachments_of(kube, claim):
    volume = claim["spec"]["volumeName"]
    return [
        each for each in kube.list(ATTACHMENT) if each["spec"]["source"]["persistentVolumeName"] == volume
    ]
