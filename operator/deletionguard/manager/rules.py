"""Which requests the API server sends us.

Only these fail closed: the DELETE of an object with our finalizer, or of an application that would take one
with it, and the CREATE of a claim, or of a database, that is to get saved data, or of a saved volume.
"""

import textwrap
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from deletionguard.api import cel, names
from deletionguard.api.admission import BUILT_IN_TARGETS, FORBIDDEN_ON_AUTOPILOT
from deletionguard.api.resources import (
    ACTION,
    APPLICATION,
    CLAIM,
    CLUSTER_GUARD,
    CREATED_AGAIN,
    GUARD,
    JOB,
    POD,
    SECRET,
    VOLUME,
    Obj,
    Resource,
)
from deletionguard.cache.gitops import ARGO_FINALIZER
from deletionguard.cache.state import ClusterState
from deletionguard.cache.watched import CORE_KINDS
from deletionguard.databases import members as databases_members
from deletionguard.databases.operators import CLAIMS_FIRST
from deletionguard.deletions.own_application import HOOK_JOB
from deletionguard.deletions.webhook import is_guarded_application
from deletionguard.restores.lineage import ClaimName, has_spent_none
from deletionguard.saves.static_volumes import StaticVolumeIndex
from deletionguard.secrets.index import SecretIndex
from deletionguard.trail.followed import FollowedStore


def has_ours(obj: str) -> str:
    return f"has({obj}.metadata.finalizers) && {obj}.metadata.finalizers.exists(f, {names.IS_OURS_CEL})"


_LOSES_OURS = (
    f"has(oldObject.metadata.finalizers) && oldObject.metadata.finalizers.exists(f, {names.IS_OURS_CEL}"
    " && !(has(object.metadata.finalizers) && f in object.metadata.finalizers))"
)
_CHANGES_RESTORED_CLAIM = (
    "request.resource.resource == 'persistentvolumeclaims' && has(oldObject.spec.dataSource)"
    f" && oldObject.spec.dataSource.name.startsWith('{names.RESTORE_PREFIX}') && object.spec != "
    "oldObject.spec"
)
# Kubernetes' own controllers name no field manager.
_WRITES_TO_HELD_OBJECT = (
    f"request.resource.resource in {[kind.plural for kind in (CLAIM, *CREATED_AGAIN.values())]}"
    " && has(oldObject.metadata.deletionTimestamp)"
    f" && {has_ours('oldObject')} && has(request.options.fieldManager)"
)

_HARMS_RETAINED_VOLUME = f"{cel.is_saved('oldObject')} && !({cel.VOLUME_STAYS_PARKED})"
_MAY_REACH_SAVED_DISK = "!has(object.spec.claimRef) || object.spec.persistentVolumeReclaimPolicy != 'Retain'"

_RESTORE_FROM = f"object.metadata.?annotations[?'{names.RESTORE_FROM}'].orValue('').trim()"
_NAMES_A_SAVE = f"!({_RESTORE_FROM} in ['', 'none'])"
# A claim that names a volume waits for that volume.
_WOULD_START_EMPTY = (
    "object.spec.?volumeName.orValue('') == '' && !has(object.spec.selector)"
    f" && !object.spec.?dataSource.?name.orValue('').startsWith('{names.RESTORE_PREFIX}')"
    f" && !object.metadata.?labels[?'{names.VELERO_RESTORE_LABEL}'].hasValue()"
)
_HAS_ARGO_FINALIZER = (
    f"oldObject.metadata.?finalizers.orValue([]).exists(f, f.startsWith('{ARGO_FINALIZER}'))"
)
_IS_NOT_SUSPENDED = "oldObject.?spec.?suspend.orValue(false) != true"
_IS_NOT_RELEASED = f"!oldObject.metadata.?annotations[?'{names.RELEASED}'].hasValue()"
_AUTHOR_IS_INCOMPLETE = (
    "!object.?spec.?author.hasValue()"
    " || request.userInfo.?extra.orValue({}).exists(key, !key.startsWith('authentication.kubernetes.io/'))"
)
_IS_HOOK_JOB = f"object.metadata.?name.orValue('') == '{HOOK_JOB}'"
_BYTES_IN_EXPRESSION = 60_000
_MOST_NAME_BYTES = 400_000


def rules_for(
    operation: str, resources: Iterable[Resource], more: Iterable[tuple[str, str]] = ()
) -> list[Obj]:
    """`more` are kinds that are known only by group and plural."""
    kinds = sorted({(kind.group, kind.plural) for kind in resources}.union(more))
    return [
        {"operations": [operation], "apiGroups": [group], "apiVersions": ["*"], "resources": [plural]}
        for group, plural in kinds
    ]


def webhook(name: str, client: Obj, rules: list[Obj], *conditions: str, closed: bool = False) -> Obj:
    return {
        "name": f"{name}.{names.GROUP}",
        "clientConfig": client,
        "rules": rules,
        "matchConditions": [
            {"name": f"condition-{index}", "expression": text} for index, text in enumerate(conditions)
        ],
        "failurePolicy": "Fail" if closed else "Ignore",
        "timeoutSeconds": 15 if closed else 5,
        "sideEffects": "NoneOnDryRun",
        "admissionReviewVersions": ["v1"],
    }


def _in_use(state: ClusterState) -> list[Resource]:
    return [kind for stored_spec in state.stored_specs.values() for kind in stored_spec.kinds]


def _guarded_deletions(state: ClusterState) -> list[Obj]:
    # Parents and claims need no target of their own kind to carry a finalizer.
    parents = [kind for kind in CORE_KINDS.values() if not kind.namespaced or kind == CLAIM]
    return rules_for("DELETE", [*parents, *_in_use(state)])


def validating(
    state: ClusterState, client: Callable[[str], Obj], due_back: Collection[ClaimName]
) -> list[Obj]:
    is_at_home = f"request.namespace == {quoted(state.operator_namespace)}"
    warning = [each for each in state.stored_specs.values() if each.spec and each.spec.mode == "Warn"]
    warned = rules_for("DELETE", [kind for each in warning for kind in (*each.kinds, CLAIM)])
    return [
        webhook("delete", client("/delete"), _guarded_deletions(state), has_ours("oldObject"), closed=True),
        webhook("warn", client("/warn"), warned),
        webhook("uninstall", client("/uninstall"), rules_for("CREATE", [JOB]), is_at_home, _IS_HOOK_JOB),
        *_due_name_hooks(state, client("/filled"), due_back),
        *_database_hooks(state, client("/database"), due_back),
        *(hook for kind in state.installed_gitops_kinds() for hook in _gitops_hooks(state, client, kind)),
    ]


def _due_name_hooks(state: ClusterState, client: Obj, due_back: Collection[ClaimName]) -> list[Obj]:
    """The annotation `none` lets a claim through, unless the last claim of its name has spent it."""
    spent = [place for place in due_back if has_spent_none(state, place)]
    tests = [f"{_RESTORE_FROM} != 'none' && {names_one}" for names_one in _name_tests(due_back)]
    tests += (f"{_RESTORE_FROM} == 'none' && {names_one}" for names_one in _name_tests(spent))
    return [
        webhook(
            f"filled-{index}", client, rules_for("CREATE", [CLAIM]), _WOULD_START_EMPTY, test, closed=True
        )
        for index, test in enumerate(tests)
    ]


def _gitops_hooks(state: ClusterState, client: Callable[[str], Obj], kind: Resource) -> list[Obj]:
    """Lists by name the GitOps applications with guarded objects, since they carry no finalizer of ours.

    The others go to a webhook that fails open, since the list may be a moment behind.
    """
    # `argocd app delete` adds the finalizer just before its DELETE.
    as_if_cascading = (
        replace(obj, finalizers=(ARGO_FINALIZER,)) for obj in state.graph.of_kind(kind.group_kind)
    )
    guarded = [
        ClaimName(obj.namespace, obj.name) for obj in as_if_cascading if is_guarded_application(state, obj)
    ]
    cascades = _HAS_ARGO_FINALIZER if kind == APPLICATION else _IS_NOT_SUSPENDED
    listed = [
        f"{cascades} && {_IS_NOT_RELEASED} && {names_one}" for names_one in _name_tests(guarded, "oldObject")
    ]
    name, deletion = f"delete-{kind.plural}", rules_for("DELETE", [kind])
    is_not_guarded_itself = f"!({has_ours('oldObject')})"
    return [
        webhook(
            name, client("/deployer"), deletion, is_not_guarded_itself, *(f"!({test})" for test in listed)
        ),
        *(
            webhook(f"{name}-{index}", client("/delete"), deletion, is_not_guarded_itself, test, closed=True)
            for index, test in enumerate(listed)
        ),
    ]


def _database_hooks(state: ClusterState, client: Obj, due_back: Collection[ClaimName]) -> list[Obj]:
    awaiting, hooks = databases_members.awaiting_claims(state, due_back), []
    for operator in CLAIMS_FIRST.values():
        own = [database for database in awaiting if database.operator is operator]
        places = [ClaimName(database.namespace, database.name) for database in own]
        creation = rules_for("CREATE", [operator.resource])
        for index, names_one in enumerate(_name_tests(places)):
            hooks.append(
                webhook(f"{operator.resource.plural}-{index}", client, creation, names_one, closed=True)
            )
    return hooks


def _static_volume_hooks(state: ClusterState, client: Obj) -> list[Obj]:
    """Refuses a saved volume that would be open to any claim, or to erasure, unless a replica mends that."""
    saved = sorted(map(quoted, state.index(StaticVolumeIndex).records.keys()))
    fit = sum(map(len, saved)) <= _MOST_NAME_BYTES
    tests = _membership_tests("object.metadata.name", saved) if fit else ["true"]
    creation = rules_for("CREATE", [VOLUME])
    return [
        webhook(f"saved-volume-{index}", client, creation, _MAY_REACH_SAVED_DISK, test, closed=True)
        for index, test in enumerate(tests)
    ]


def _name_tests(claims: Collection[ClaimName], obj: str = "object") -> list[str]:
    """CEL that is true of just these names, in pieces that the API server will parse.

    A configuration must fit into etcd. Past that, every object of their namespaces is matched.
    """
    subject = f"request.namespace + '/' + {obj}.metadata.name"
    texts = sorted(quoted(str(claim)) for claim in claims)
    if sum(map(len, texts)) > _MOST_NAME_BYTES:
        subject, texts = "request.namespace", sorted({quoted(claim.namespace) for claim in claims})
    return _membership_tests(subject, texts)


def _membership_tests(subject: str, texts: list[str]) -> list[str]:
    pieces = textwrap.wrap(
        ", ".join(texts), _BYTES_IN_EXPRESSION, break_long_words=False, break_on_hyphens=False
    )
    return [f"{subject} in [{piece.rstrip(',')}]" for piece in pieces]


def mutating(
    state: ClusterState, client: Callable[[str], Obj], operator: str, extra_kinds: Iterable[tuple[str, str]]
) -> list[Obj]:
    enforced = (each for each in state.stored_specs.values() if each.spec and each.spec.holds)
    holding = [kind for each in enforced for kind in each.kinds]
    adopters = [operator.resource for operator in CLAIMS_FIRST.values()]
    claims = [CLAIM, *adopters] if state.stored_specs or state.records else []
    guardable = rules_for("CREATE", [*BUILT_IN_TARGETS, *_in_use(state)], extra_kinds)
    outside_vault = f"!has(request.namespace) || request.namespace != '{names.VAULT}'"
    not_us = f"request.userInfo.username != {quoted(operator)}"
    parents = [kind for kind in CORE_KINDS.values() if not kind.namespaced]
    return [
        webhook("copied", client("/create"), guardable, has_ours("object")),
        webhook("create", client("/create"), rules_for("CREATE", [*holding, *claims]), outside_vault),
        webhook(
            "update",
            client("/update"),
            rules_for("UPDATE", [*_in_use(state), *parents, CLAIM]),
            not_us,
            f"({_LOSES_OURS}) || ({_CHANGES_RESTORED_CLAIM}) || ({_WRITES_TO_HELD_OBJECT})",
        ),
        webhook(
            "restore-from",
            client("/create"),
            rules_for("CREATE", [CLAIM]),
            outside_vault,
            _NAMES_A_SAVE,
            closed=True,
        ),
        webhook("requester", client("/requester"), _guarded_deletions(state), has_ours("oldObject")),
        webhook(
            "application-requester",
            client("/requester"),
            rules_for("DELETE", state.installed_gitops_kinds()),
            f"!({has_ours('oldObject')})",
        ),
        webhook("volume", client("/volume"), rules_for("UPDATE", [VOLUME]), not_us, _HARMS_RETAINED_VOLUME),
        webhook("new-volume", client("/volume"), rules_for("CREATE", [VOLUME]), _MAY_REACH_SAVED_DISK),
        *_static_volume_hooks(state, client("/volume")),
        webhook("author", client("/author"), rules_for("CREATE", [ACTION]), _AUTHOR_IS_INCOMPLETE),
        webhook(
            "keep-secrets",
            client("/keep-secrets"),
            [*rules_for("CREATE", [GUARD, CLUSTER_GUARD]), *rules_for("UPDATE", [GUARD, CLUSTER_GUARD])],
            f"{cel.REACHES_SECRETS_BY_DEFAULT} && !{cel.MAY_READ_SECRETS}",
        ),
    ]


def for_secrets(state: ClusterState, client: Obj, operator: str) -> list[Obj]:
    """They fail open: the leader mends afterwards a Secret that they have missed."""
    is_wanted = any(
        spec.keep_secrets is not False
        for stored_spec in state.stored_specs.values()
        for spec in stored_spec.specs
    )
    if not is_wanted and not state.index(SecretIndex).by_name:
        return []
    not_us = f"request.userInfo.username != {quoted(operator)}"
    may_be_kept = (
        f"request.namespace != '{names.VAULT}' && !(object.?type.orValue('') in"
        " ['helm.sh/release.v1', 'kubernetes.io/service-account-token'])"
    )
    is_pinned = f"'{names.PINNED_KEYS}' in oldObject.metadata.?annotations.orValue({{}})"
    awaiting = ", ".join(sorted(map(quoted, state.index(SecretIndex).awaiting_namespaces())))
    is_there = [f"request.namespace in [{awaiting}]"] if len(awaiting) < _BYTES_IN_EXPRESSION else []
    return [
        *([webhook("pod", client, rules_for("CREATE", [POD]), *is_there)] if awaiting else []),
        webhook("new-secret", client, rules_for("CREATE", [SECRET]), not_us, may_be_kept),
        webhook("pinned-secret", client, rules_for("UPDATE", [SECRET]), not_us, is_pinned),
    ]


def for_empty_databases(state: ClusterState, client: Obj) -> list[Obj]:
    """It validates, since only then has the resource a UID. It fails open, as those for Secrets must."""
    creation = rules_for("CREATE", [operator.resource for operator in CLAIMS_FIRST.values()])
    is_in_use = bool(state.records or state.stored_specs)
    return [webhook("start-empty", client, creation, f"{_RESTORE_FROM} == 'none'")] if is_in_use else []


def for_trail(state: ClusterState, client: Callable[[str], Obj]) -> list[Obj]:
    """They fail open, so that a guard can be disabled while the operator is down."""
    writes = [
        rule for verb in ("CREATE", "UPDATE", "DELETE") for rule in rules_for(verb, [GUARD, CLUSTER_GUARD])
    ]
    changes_spec = "request.operation != 'UPDATE' || object.spec != oldObject.spec"
    hooks = [webhook("editor", client("/editor"), writes, changes_spec)]
    lists = [followed for followed in state.index(FollowedStore).by_name.values() if followed.objects]
    if lists:
        deletes = rules_for("DELETE", [kind for followed in lists for kind in followed.kinds])
        homes = ", ".join(sorted({quoted(name) for followed in lists for name in followed.namespaces}))
        is_there = f"!has(oldObject.metadata.namespace) || oldObject.metadata.namespace in [{homes}]"
        conditions = [is_there] if len(homes) < _BYTES_IN_EXPRESSION else []
        hooks.append(webhook("deleter", client("/deleter"), deletes, *conditions))
    return hooks


def allowed_on_autopilot(hooks: list[Obj]) -> list[Obj]:
    """Without the rules for which Autopilot would refuse them all, and without a hook that has no other."""
    allowed = []
    for hook in hooks:
        kept = [
            rule
            for rule in hook["rules"]
            if (rule["apiGroups"][0], rule["resources"][0]) not in FORBIDDEN_ON_AUTOPILOT
        ]
        if kept:
            allowed.append({**hook, "rules": kept})
    return allowed


def quoted(text: str) -> str:
    escaped = (char if char.isalnum() or char in ":-./" else f"\\U{ord(char):08x}" for char in text)
    return f'"{"".join(escaped)}"'
