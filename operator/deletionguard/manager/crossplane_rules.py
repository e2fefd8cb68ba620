"""Which requests for Crossplane's managed resources the API server sends us.

Only these fail closed: the CREATE of one whose save is due back, the DELETE of one that shares a guarded
resource, and an UPDATE that would undo our pause or an adoption.
"""

from collections.abc import Callable, Collection

from deletionguard.api import crossplane as xp
from deletionguard.api.resources import Obj
from deletionguard.cache.settings import OperatorConfig
from deletionguard.cache.state import ClusterState
from deletionguard.crossplane import decisions
from deletionguard.crossplane.due_families import DueFamilies
from deletionguard.manager.rules import has_ours, quoted, rules_for, webhook

_NAMES_IN_EXPRESSION = 200
_MOST_NAME_BYTES = 300_000


def _label(key: str, otherwise: str) -> str:
    return f"object.metadata.?labels[?'{key}'].orValue({otherwise})"


def _annotation(key: str, obj: str = "object") -> str:
    return f"{obj}.metadata.?annotations[?'{key}'].orValue('')"


_NAMESPACE = "(has(request.namespace) ? request.namespace : '')"
_ROOT_NAME = _label(xp.CLAIM_NAME_LABEL, _label(xp.COMPOSITE_LABEL, "object.metadata.?name.orValue('')"))
_FAMILY = f"{_label(xp.CLAIM_NAMESPACE_LABEL, _NAMESPACE)} + '/' + {_ROOT_NAME}"
_UNPAUSES = f"{_annotation(xp.PAUSED_FOR)} != '' && {_annotation(xp.PAUSED)} != 'true'"
_RENAMES = f"{_annotation(xp.EXTERNAL_NAME)} != {_annotation(xp.EXTERNAL_NAME, 'oldObject')}"
_HAS_IGNORED_NAME = f"{_annotation(xp.EXTERNAL_NAME)} == {_annotation(xp.IGNORED_NAME)}"


def _tests(subject: str, values: Collection[str]) -> list[str]:
    """Returns CEL that is true of just these values or, if they would not fit into etcd, of all."""
    texts = sorted(map(quoted, values))
    if sum(map(len, texts)) > _MOST_NAME_BYTES:
        return ["true"]
    pieces = (texts[at : at + _NAMES_IN_EXPRESSION] for at in range(0, len(texts), _NAMES_IN_EXPRESSION))
    return [f"{subject} in [{', '.join(piece)}]" for piece in pieces]


def validating(state: ClusterState, client: Callable[[str], Obj]) -> list[Obj]:
    """Sends unguarded twins. Those not known yet go to a webhook that fails open."""
    kinds = {obj.resource for obj in state.graph.managed_resources()} | set(state.retained_kinds.keys())
    deletion, is_unguarded = rules_for("DELETE", kinds), f"!({has_ours('oldObject')})"
    known = _tests("oldObject.metadata.uid", [twin.uid for twin in decisions.unguarded_twins(state)])
    hooks = [
        webhook(f"twin-{index}", client("/twin"), deletion, is_unguarded, test, closed=True)
        for index, test in enumerate(known)
    ]
    return [*hooks, webhook("twin", client("/twin"), deletion, is_unguarded)] if kinds else []


def mutating(
    state: ClusterState, client: Callable[[str], Obj], operator: str, settings: OperatorConfig
) -> list[Obj]:
    families, due_kinds = decisions.families_due_back(state)
    state.index(DueFamilies).note_sending((*families, *due_kinds))
    not_us, creation = f"request.userInfo.username != {quoted(operator)}", rules_for("CREATE", due_kinds)
    update = rules_for("UPDATE", {obj.resource for obj in state.graph.managed_resources()} | due_kinds)
    # An adopted name must outlast the guard and the record, after which its kind is no longer known.
    any_update = update if settings.autopilot else rules_for("UPDATE", (), [("*", "*")])
    adopted = webhook(
        "adopted-name", client("/managed"), any_update, not_us, _RENAMES, _HAS_IGNORED_NAME, closed=True
    )
    hooks = [
        {**adopted, "objectSelector": {"matchLabels": {xp.ADOPTED_LABEL: "true"}}},
        webhook("paused", client("/managed"), update, not_us, _UNPAUSES, closed=True),
        webhook("external-name", client("/managed"), update, not_us, has_ours("oldObject"), _RENAMES),
        *(
            webhook(f"adopt-{index}", client("/adopt"), creation, not_us, test, closed=True)
            for index, test in enumerate(_tests(_FAMILY, families))
        ),
    ]
    return [each for each in hooks if each["rules"]]
