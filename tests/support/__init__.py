"""What the tests share: `from tests.support import build, wait_for`. The fixtures are in conftest.py."""

from tests.support import build
from tests.support.build import unique
from tests.support.cluster import Cluster
from tests.support.kube import Kube
from tests.support.waiting import wait_for

__all__ = ["Cluster", "Kube", "build", "unique", "wait_for"]
