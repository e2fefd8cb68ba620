"""Shares the tests out among xdist's workers so that no cluster is started twice, but for the shared one."""

from collections import defaultdict

from xdist.scheduler import LoadScopeScheduling

# Each shares a cluster, and the first match counts. The kills take too long to go with the other faults.
_ONE_CLUSTER = ("tests/faults/test_kills.py", "tests/faults/", "tests/sandbox/")


def group_of(nodeid):
    module = nodeid.partition("::")[0]
    return next((each for each in _ONE_CLUSTER if module.startswith(each)), module)


class ByCluster(LoadScopeScheduling):
    def _split_scope(self, nodeid):
        return group_of(nodeid)


def slowest_first(items):
    """Puts the groups with clusters of their own first, and those with none last, to fill the gaps."""
    ranks = defaultdict(set)
    for item in items:
        group = group_of(item.nodeid)
        is_shared = "sandbox" in item.fixturenames and group not in _ONE_CLUSTER
        ranks[group].add(2 if not item.get_closest_marker("cluster") else 1 if is_shared else 0)
    return sorted(items, key=lambda item: min(ranks[group_of(item.nodeid)]))
