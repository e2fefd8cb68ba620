"""Names that are stored in clusters or relied on by scripts. None of them may change."""

import hashlib
import re

GROUP = "deletionguard.io"
VAULT = "deletionguard-vault"

GUARD_FINALIZER = "deletionguard.io/"
CLUSTER_GUARD_FINALIZER = "cluster.deletionguard.io/"
MARKER_FINALIZER = "marker.deletionguard.io/contains-guarded"
# In place of a guard's name, for a claim that has the only copy of a save. No guard can be called that.
ONLY_COPY = "restored_data"
# Followed by `NAMESPACE/GUARD`, on an object that was composed for that namespace and lies outside it.
COMPOSED_FINALIZER = "composed.deletionguard.io."
GUARD_PREFIXES = (GUARD_FINALIZER, CLUSTER_GUARD_FINALIZER, COMPOSED_FINALIZER)
FINALIZER_PREFIXES = (*GUARD_PREFIXES, "marker.deletionguard.io/")

# Set in the same patch that removes one of our finalizers by hand.
OVERRIDE_REASON = "deletionguard.io/override-reason"
# Set by `release` on an Application or a Flux object. It can then be deleted while the operator is down.
RELEASED = "deletionguard.io/released"
# "true" or "false" on a VolumeSnapshotClass; without it, known drivers are recognised.
DIES_WITH_VOLUME = "deletionguard.io/snapshots-die-with-volume"
# Holds the claim's own UID, on a newer claim that `restore` deleted to make way for an older one.
SET_ASIDE = "deletionguard.io/set-aside"
# On a claim: `none`, `NAME` or `NAMESPACE/NAME`. Whose saved data it starts with.
RESTORE_FROM = "deletionguard.io/restore-from"
# Holds the claim's own UID. Its save does not come back by itself.
START_EMPTY = "deletionguard.io/start-empty"
# "true" on a claim, a StorageClass or a Namespace. The recycle bin leaves those claims out.
SCRATCH = f"{GROUP}/scratch"
# On a claim that has a source of ours: the source that it named itself, as KIND/NAME. It may be empty.
DECLARED_SOURCE = f"{GROUP}/declared-source"
# On a namespace that `restore` has made: the UID of the one that it stands for.
STANDS_FOR = f"{GROUP}/stands-for"
# On a new volume that was put on Retain because it is on the storage of a saved one.
MADE_FOR = f"{GROUP}/made-for"  # On a volume that may go to a claim of another name: its first claim.
RETAINED_BECAUSE = f"{GROUP}/retained-because"
TOUCHED = f"{GROUP}/touched"  # On a Pending claim or a StatefulSet, so that its controller looks again.
APPLIED_AGAIN = f"{GROUP}/applied-again"  # Holds the UID of a Terminating object that a tool has applied.
WAITING = f"{GROUP}/waiting"  # Says what waits, where `kubectl describe` can show no Event.
PROBLEM = f"{GROUP}/problem"  # On the Lease: why the operator runs and cannot do its work.

# On a Secret whose values were put back: the UID of the Secret that had them.
PUT_BACK = f"{GROUP}/put-back"
# On a new Secret, until the leader has given it its values. "immutable" if it is then to be that.
AWAITS_VALUES = f"{GROUP}/awaits-values"
# With PUT_BACK: the keys that a sync tool cannot change, and since when it has not tried to.
PINNED_KEYS = f"{GROUP}/pinned-keys"
PIN_AGREED_AT = f"{GROUP}/pin-agreed-at"
EDITED = f"{GROUP}/edited"  # On a pinned Secret: the version whose values someone else last changed.
PIN_ANNOTATIONS = (PINNED_KEYS, PIN_AGREED_AT)
# On a Secret's copy in the vault.
KEPT_FROM = f"{GROUP}/kept-from"
KEPT_SECRET_ROLE = "kept-secret"

# On what the operator makes or retains. Never on a guarded object.
ROLE_LABEL = "deletionguard.io/role"
OUTBOX = "outbox"  # The ConfigMap that says how far each route has got.
RECORD_LABEL = "deletionguard.io/record"
SAVED_ANNOTATION = "deletionguard.io/saved"
# A label on our CRDs. Raise the number when a CRD gains a field: a replica waits for CRDs that have it.
FORMAT = "deletionguard.io/format"
CURRENT_FORMAT = 3
# The annotations of every record and stored guard spec. An upgrade that does not prune leaves the policy
# deletionguard-formats of an earlier chart behind, and that refuses a write which drops them.
FORMAT_ANNOTATIONS = {FORMAT: "2"}
DRILL_PREFIX = "deletionguard-drill-"
FULL_DRILL_PREFIX = "deletionguard-fulldrill-"  # Only the drill's own scratch guard holds such a claim.
RESTORE_PREFIX = "deletionguard-restore-"
# The source of a claim whose save was not there when it was made.
AWAITED_PREFIX = f"{RESTORE_PREFIX}awaited-"

# What other tools put on the objects that they create.
VELERO_RESTORE_LABEL = "velero.io/restore-name"
HELM_RELEASE = "meta.helm.sh/release-name"
HELM_RELEASE_NAMESPACE = "meta.helm.sh/release-namespace"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

# Objects of an installation. There is one installation in a cluster, so their names are fixed.
OPERATOR = "deletionguard"  # Deployment, Service, ServiceAccount, ClusterRole, Lease, webhook configurations.
RECYCLE_BIN = "recycle-bin"  # The ClusterDeletionGuard.
SNAPSHOT_ACCOUNT = "deletionguard-snapshot"
CERTIFICATE_SECRET = "deletionguard-certificates"
ISSUED_CERTIFICATE_SECRET = "deletionguard-issued-certificate"  # cert-manager writes it.
NOTIFICATION_SECRET = "deletionguard-notifications"
ACTION_POLICY = "deletionguard-actions"
AGGREGATE_LABEL = "deletionguard.io/aggregate-to-operator"

# A CEL test of a finalizer `f`, for webhooks and policies.
IS_OURS_CEL = "(" + " || ".join(f"f.startsWith('{prefix}')" for prefix in FINALIZER_PREFIXES) + ")"


def is_ours(finalizer: str) -> bool:
    return finalizer.startswith(FINALIZER_PREFIXES)


def digest(*parts: str, length: int = 10) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:length]


def slug(text: str, length: int) -> str:
    """As much of `text` as is safe in a name or a label value."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-") or "x"


def record_name(kind: str, name: str, uid: str) -> str:
    short = "pvc" if kind == "PersistentVolumeClaim" else slug(kind, 16)
    return f"{short}-{slug(name, 24)}-{digest(uid, length=12)}"
