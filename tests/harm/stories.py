"""Ordinary operations. Each story takes something away from an application, and then asks for it again."""

from collections.abc import Callable
from typing import NamedTuple

from deletionguard.api.resources import CLAIM, DEPLOYMENT, POD, STATEFUL_SET


class Story(NamedTuple):
    name: str
    away: Callable
    back: Callable = lambda team: None
    waits_for_saves: bool = False  # Its command returns only once what it has deleted has gone.
    can_be_reverted: bool = True  # After a refusal.


def install(team):
    team.apply(team.database(), *team.web(), team.worker())
    for major in (3, 4):
        team.helm(major, "upgrade")


def scaling(replicas, when_scaled):
    def away(team):
        team.apply(team.database(when_scaled))
        team.scale(replicas)

    return Story(f"scale to {replicas} under {when_scaled}", away, lambda team: team.scale(2))


def set_deletion(when_deleted):
    def away(team):
        changed = team.database(when_deleted=when_deleted)
        team.apply(changed)
        for claim in ("data-db-0", "data-db-1"):  # Its controller carries the policy out on the claims.
            team.kube.until(
                CLAIM,
                team.ns,
                claim,
                lambda it: ("ownerReferences" in it["metadata"]) == (when_deleted == "Delete"),
            )
        team.delete(STATEFUL_SET, "db")

    def back(team):
        team.apply(team.database(when_deleted=when_deleted))

    return Story(f"delete the set under {when_deleted}", away, back)


def _reset_member(team):
    team.delete(CLAIM, "data-db-1")
    team.delete(POD, "db-1")


def _prune_web(team):
    team.delete(DEPLOYMENT, "web")
    team.delete(CLAIM, "files")


def of_helm(major):
    def upgrade(*values):
        return lambda team: team.helm(major, "upgrade", *(f"--set={name}=true" for name in values))

    def reinstall(team):
        revision, status = team.release(major)
        team.helm(major, *(("rollback", revision) if status == "uninstalling" else ("upgrade",)))

    def leave_claim(team):
        upgrade("keep")(team)
        team.helm(major, "uninstall")

    def drop_claim(team):
        team.good_revision[major] = team.release(major)[0]
        upgrade("stateless")(team)

    def roll_back(team):
        team.helm(major, "rollback", team.good_revision[major])

    return [
        Story(f"helm {major}: uninstall", lambda team: team.helm(major, "uninstall"), reinstall),
        Story(f"helm {major}: uninstall all but the claim", leave_claim, upgrade()),
        Story(f"helm {major}: upgrade away the claim", upgrade("stateless"), upgrade()),
        Story(f"helm {major}: roll that back", drop_claim, roll_back, can_be_reverted=False),
        Story(f"helm {major}: a claim as a hook", upgrade("hook"), upgrade("hook"), major == 3, False),
    ]


BY_APPLICATION = {
    "db": [
        *(scaling(replicas, policy) for replicas in (0, 1) for policy in ("Delete", "Retain")),
        *map(set_deletion, ("Delete", "Retain")),
        Story("reset a member", _reset_member),
        Story(
            "restart and evict",
            lambda team: team.restart(STATEFUL_SET, "db"),
            lambda team: team.evict("db-0"),
        ),
    ],
    "web": [
        Story("prune the Deployment and its claim", _prune_web, lambda team: team.apply(*team.web())),
        Story("restart the Deployment", lambda team: team.restart(DEPLOYMENT, "web")),
    ],
    "worker": [
        Story(
            "run the pod again",
            lambda team: team.delete(POD, "worker"),
            lambda team: team.apply(team.worker()),
        )
    ],
    "helm3": of_helm(3),
    "helm4": of_helm(4),
}
