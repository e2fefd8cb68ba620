"""What an earlier release stored works after the documented upgrade to the present code."""

import pytest

from tests.upgrade import release, stored


def keep_the_format_policy(kube):
    """Leaves it installed through the upgrade, as a GitOps tool that does not prune would."""
    kinds = "validatingadmissionpolicy,validatingadmissionpolicybinding"
    kube.kubectl("annotate", kinds, "deletionguard-formats", "helm.sh/resource-policy=keep")


@pytest.mark.standin
@pytest.mark.parametrize(("commit", "stored_format"), [("ac28e96", 1), ("f626682", 2)])
def test_what_was_stored_works_after_an_upgrade(new_sandbox, tmp_path, commit, stored_format):
    tree = release.extract(commit, tmp_path)
    with new_sandbox() as cluster:
        release.install(cluster, commit, tree)
        checks = stored.store(cluster.kube, stored_format)
        if stored_format == 2:
            keep_the_format_policy(cluster.kube)

        release.upgrade(cluster, commit)

        stored.together(checks, "after the upgrade")
