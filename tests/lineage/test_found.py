"""Stories that went wrong, and are too rare for the short run. Each step is followed by its choices."""

import pytest

from deletionguard.api.resources import CLAIM
from tests.lineage.memory import NS, Memory
from tests.lineage.story import Story

SNAPSHOT, RETAIN = ("snapshot", None, False), ("retain", None, False)
STORIES = {
    "an unused claim that has inherited a password does not keep the application from its own": [
        ("edit_guard", *SNAPSHOT),
        ("revert",),
        ("rename", False),
        ("rotate_secret", False),
        ("wait", 96),
        ("prune",),
        ("restore_by_uid", 0, None),
        ("wait", 96),
        ("revert", None),
    ],
    "a rename is reverted after a record in between has expired": [
        ("edit_guard", *SNAPSHOT),
        ("revert",),
        ("rename", True),
        ("rename_guard", *SNAPSHOT),
        ("wait", 48),
        ("prune",),
        ("revert", None),
        ("wait", 96),
        ("rename", False),
    ],
    "a purged save does not lead to the claim that had its only copy": [
        ("edit_guard", *RETAIN),
        ("revert",),
        ("prune",),
        ("restore_by_uid", 0, "look"),
        ("delete_unused_claim", "look"),
        ("purge", 0),
        ("revert", None),
    ],
    "nor does an earlier save whose only copy had passed to that one": [
        ("edit_guard", *RETAIN),
        ("revert",),
        ("prune",),
        ("restore_by_uid", 0, "look"),
        ("delete_unused_claim", "look"),
        ("restore_by_uid", 0, "elsewhere/look"),
        ("purge", 1),
        ("revert", None),
    ],
    "a name that was dismissed stays so after an export": [
        ("edit_guard", "snapshot", None, True),
        ("revert",),
        ("prune",),
        ("revert", None),
        ("edit_guard", "retain", None, True),
        ("rename", True),
        ("start_empty", "data"),
        ("rename", True),
        ("export_and_import",),
        ("revert", None),
    ],
    "a rename is reverted after an import and a restore of the save in between": [
        ("edit_guard", "snapshot", None, True),
        ("revert",),
        ("rename", True),
        ("prune",),
        ("revert", None),
        ("export_and_import",),
        ("restore_by_uid", 1, None),
        ("revert", None),
        ("rename", False),
    ],
    "a claim that no workload has used keeps its password": [
        ("edit_guard", *RETAIN),
        ("revert",),
        ("recreate_namespace", False),
        ("restore", "data"),
        ("wait", 96),
        ("recreate_namespace", False),
        ("wait", 96),
        ("revert", "none"),
        ("replace", 0),
    ],
    "the password from before a rename and a rotation is not given": [
        ("edit_guard", "retain", None, True),
        ("revert",),
        ("rename", False),
        ("rotate_secret", False),
        ("recreate_namespace", True),
        ("revert", None),
    ],
    "an unused claim with an older password does not give it to the application": [
        ("edit_guard", *SNAPSHOT),
        ("revert",),
        ("rename", True),
        ("rotate_secret", False),
        ("restore_by_uid", 0, None),
        ("prune",),
        ("revert", None),
    ],
    "a guard that is enabled again does not undo a rotation": [
        ("edit_guard", *SNAPSHOT),
        ("revert",),
        ("prune",),
        ("revert", None),
        ("rotate_secret", True),
        ("disable_guard",),
        ("edit_guard", *SNAPSHOT),
    ],
    "a password that is rotated while a restored claim has no guard stays when the guard is back": [
        ("edit_guard", *SNAPSHOT),
        ("revert",),
        ("prune",),
        ("restore", "data"),
        ("disable_guard",),
        ("revert", None),
        ("rotate_secret", True),
        ("guard_again", *RETAIN),
    ],
}


def act_out(steps, story=None):
    choices = []

    def choose(options):
        """A save is chosen by its place among the options."""
        choice = choices.pop(0)
        return choice if choice in options else options[choice]

    story = story or Story(Memory(), choose)
    story.choose = choose
    for step, *choices[:] in steps:
        story.take(step)
        assert not choices
    return story


@pytest.mark.parametrize("name", STORIES)
def test_story(name):
    act_out(STORIES[name]).restore_every_save()


@pytest.mark.parametrize("mounted", ["data", "store"])
@pytest.mark.parametrize("first", [0, 1])
def test_of_two_restored_claims_the_one_that_is_mounted_decides_the_password(mounted, first):
    saved = [("edit_guard", *SNAPSHOT), ("revert",), ("rename", True), ("rotate_secret", False), ("prune",)]
    story = act_out([*saved, ("restore_by_uid", first, None), ("restore_by_uid", 1 - first, None)])
    story.git = story.git._replace(name=mounted)
    act_out([("revert", None)], story)


def test_a_restore_that_loses_the_name_leaves_the_winners_password_alone():
    story = act_out([("edit_guard", *RETAIN), ("revert",), ("prune",), ("start_empty", "data")])
    act_out([("revert", None)], story)
    world, [save] = story.world, story.oracle.saves
    winner = world.store.find(CLAIM, NS, "data")
    world.store.drop(CLAIM, NS, "data")  # The cache does not have it yet.
    assert world.operator.act("Restore", NS, "data", save.uid)
    world.store.put(CLAIM, winner)
    world.operator.settle()
    assert world.password() == story.password != save.password


@pytest.mark.parametrize("then", [[], [("recreate_namespace", False), ("restore", "data")]])
def test_a_chart_that_gets_past_the_webhook_does_not_replace_a_restored_password(monkeypatch, then):
    story = act_out([("edit_guard", *RETAIN), ("revert",), ("prune",), ("restore", "data"), *then])
    monkeypatch.setattr(story.world.operator, "admit_secret", lambda raw, *_: raw)
    act_out([("revert", None)], story)
