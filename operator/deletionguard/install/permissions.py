"""Every permission that an installation grants, with its reason.

The chart's RBAC and docs/reference/permissions.md are generated from this file.
"""

from dataclasses import dataclass

from deletionguard.api import crossplane, names
from deletionguard.api import resources as r
from deletionguard.api.resources import Obj, Resource
from deletionguard.api.secret_fillers import EXTERNAL_SECRET_VERSIONS

READ = "get list watch"
HOLD = f"{READ} patch"
ALL = f"{READ} create update patch delete deletecollection"
_ACCESS_REVIEW = Resource("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews", False)
_WEBHOOKS = (r.VALIDATING_WEBHOOKS, r.MUTATING_WEBHOOKS)


@dataclass(frozen=True)
class Grant:
    verbs: str
    resources: tuple[Resource, ...]
    reason: str
    name: str | None = None
    sub: str | None = None

    def rules(self) -> list[Obj]:
        groups: dict[str, list[str]] = {}
        for resource in self.resources:
            plural = f"{resource.plural}/{self.sub}" if self.sub else resource.plural
            groups.setdefault(resource.group, []).append(plural)
        named = {"resourceNames": [self.name]} if self.name else {}
        return [
            {"apiGroups": [group], "resources": plurals, **named, "verbs": self.verbs.split()}
            for group, plurals in groups.items()
        ]


@dataclass(frozen=True)
class Role:
    name: str
    purpose: str
    grants: tuple[Grant, ...]
    aggregates_to: tuple[str, ...] = ()

    def rules(self) -> list[Obj]:
        return [rule for grant in self.grants for rule in grant.rules()]


OPERATOR = Role(
    names.OPERATOR,
    "The operator, cluster-wide",
    (
        Grant(READ, (r.GUARD, r.CLUSTER_GUARD), "Follow the guards."),
        Grant(f"{READ} delete", (r.ACTION,), "Carry out actions, and remove old ones."),
        Grant("patch", (r.GUARD, r.CLUSTER_GUARD, r.ACTION), "Report.", sub="status"),
        Grant(ALL, (r.RECORD, r.GUARD_CHANGE), "Keep them in the vault, and their copies."),
        Grant(HOLD, (r.NAMESPACE, r.CRD), "Put finalizers on parents, and notice new kinds."),
        Grant(
            HOLD,
            (r.CONFIG_MAP, r.SERVICE, *(kind for kind in r.WORKLOADS if kind != r.JOB)),
            "Put finalizers on targets, and find a workload's claims. Uninstalling scales the operator down.",
        ),
        Grant(
            "create",
            tuple(r.CREATED_AGAIN.values()),
            "Create one again that was applied while it was held. Its tool has taken it for installed.",
        ),
        Grant(f"{HOLD} create delete", (r.JOB,), "Guard Jobs, and run and clear away the gates' own."),
        Grant(f"{HOLD} create", (r.CLAIM,), "Guard claims, retain their volumes, and restore them."),
        Grant(
            "patch delete",
            (r.CLAIM,),
            "Take a dead pod or set off a claim's owners when a refusal is reverted. Some clusters ask"
            " for `delete` for that; on the status, it deletes nothing.",
            sub="status",
        ),
        Grant(
            f"{HOLD} create",
            (r.VOLUME,),
            "Retain and move volumes. Make a deleted saved volume again, so that its disk does not leak.",
        ),
        Grant(READ, (r.STORAGE_CLASS, r.SNAPSHOT_CLASS), "Find out whether a claim can be snapshotted."),
        Grant(
            f"{HOLD} create delete",
            (r.SNAPSHOT, r.SNAPSHOT_CONTENT),
            "See snapshots become ready, retain them, restore from them, and erase them on expiry.",
        ),
        Grant(
            READ,
            tuple(r.DEPLOYERS.values()),
            "Refuse the deletion of an application before it is Terminating, and notice a reverted prune.",
        ),
        Grant(
            READ, (r.ATTACHMENT,), "Take a final snapshot only after the last node has detached the volume."
        ),
        Grant("create list", (r.EVENT,), "Leave Events on targets, and read why a Job's pod was refused."),
        Grant("create", (_ACCESS_REVIEW,), "Check the rights of an action's author."),
        Grant(
            "get",
            (r.CLUSTER_ROLE,),
            "Make it the owner of the webhook configurations, so that they go with the chart.",
            name=names.OPERATOR,
        ),
        Grant(
            "get",
            (r.POLICY_BINDING,),
            "Trust an action's author only while the policy that checks it is bound.",
            name=names.ACTION_POLICY,
        ),
        Grant(
            f"{HOLD} create delete",
            _WEBHOOKS,
            "Keep its own webhooks' certificate and rules current.",
            name=names.OPERATOR,
        ),
    ),
)

OPERATOR_AT_HOME = Role(
    names.OPERATOR,
    "The operator, in its own namespace",
    (
        Grant("create", (r.LEASE, r.SECRET), "Make the two below. RBAC cannot limit a POST by name."),
        Grant(f"{HOLD} update delete", (r.LEASE,), "Elect a leader.", name=names.OPERATOR),
        Grant(
            f"{HOLD} update delete",
            (r.SECRET,),
            "Share and renew the webhooks' certificate.",
            name=names.CERTIFICATE_SECRET,
        ),
        Grant(
            READ,
            (r.SECRET,),
            "Follow the certificate that cert-manager issues, with the chart value `certManager.enabled`.",
            name=names.ISSUED_CERTIFICATE_SECRET,
        ),
        Grant("get", (r.SECRET,), "Read where notifications go.", name=names.NOTIFICATION_SECRET),
    ),
)

OPERATOR_IN_VAULT = Role(
    names.OPERATOR,
    "The operator, in the vault",
    (
        Grant(
            ALL,
            (r.CONFIG_MAP,),
            "Store guard specs, brakes' counts, used actions, forced pods, the outbox and the trail's notes.",
        ),
        Grant(ALL, (r.SECRET,), "Store the manifests of deleted objects."),
        Grant("delete", (r.CLAIM,), "Reclaim a retained volume. It can delete no other claim."),
    ),
)

SECRET_KEEPER = Role(
    "deletionguard-secrets",
    "The operator, cluster-wide, only with the chart value `keepSecrets`",
    (
        Grant(f"{HOLD} create", (r.SECRET,), "Copy guarded claims' Secrets to the vault, and put them back."),
        Grant("list", EXTERNAL_SECRET_VERSIONS[:1], "Tell a generated password from one that a store has."),
    ),
)

CROSSPLANE = Role(
    "deletionguard-crossplane",
    "The operator, cluster-wide, only with the chart value `crossplane.enabled`. It then also gets the roles"
    " that Crossplane gathers in `crossplane-edit`: every right on claims, composites and managed resources",
    (
        Grant(HOLD, (*crossplane.DEFINERS, *crossplane.REVISIONS), "Put finalizers on parents."),
        Grant(f"{HOLD} create", (r.SECRET,), "Copy connection Secrets to the vault, and put them back."),
    ),
)

SNAPSHOT_JOB = Role(
    names.SNAPSHOT_ACCOUNT,
    "The snapshot Job, cluster-wide",
    (Grant("get create", (r.SNAPSHOT,), "Ask for a snapshot, in the vault or beside a workload's claim."),),
)

STATUS_READER = Role(
    "deletionguard-status",
    "The groups in the chart value `statusReaders`: by default, everyone who is logged in",
    (Grant("list", (r.LEASE,), "Let `status` say whether the operator works.", name=names.OPERATOR),),
)

_VIEW = Grant(
    READ, (r.GUARD, r.CLUSTER_GUARD, r.RECORD, r.GUARD_CHANGE, r.ACTION), "See guards and deletions."
)

USER_ROLES = (
    Role("deletionguard-viewer", "People who look", (_VIEW,), ("view", "edit", "admin")),
    Role(
        "deletionguard-editor",
        "People who own a namespace's workloads",
        (
            _VIEW,
            Grant("create update patch delete deletecollection", (r.GUARD,), "Write guards."),
            Grant(
                "create cancel retry restore checkpoint",
                (r.ACTION,),
                "Cancel, retry, restore and checkpoint.",
            ),
        ),
        ("edit", "admin"),
    ),
    Role(
        "deletionguard-admin",
        "People who administer a namespace",
        (
            _VIEW,
            Grant("create purgebin", (r.ACTION,), "Purge its saves in the recycle bin, after minKeepFor."),
        ),
        ("admin",),
    ),
    Role(
        "deletionguard-approver",
        "People who approve deletions",
        (_VIEW, Grant("create approve", (r.ACTION,), "Approve, and resume a brake.")),
    ),
    Role(
        "deletionguard-overrider",
        "People who may waive gates and erase saved data",
        (_VIEW, Grant("create override purge", (r.ACTION,), "Override, purge, and remove our finalizers.")),
    ),
    Role(
        "deletionguard-driller",
        "People who run drills, in addition to `edit`, which has no rights on snapshots",
        (_VIEW, Grant(f"{READ} create delete", (r.SNAPSHOT,), "Take a drill's snapshot, and clear it away.")),
    ),
)
