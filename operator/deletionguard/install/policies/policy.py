"""A policy with its binding, and the pieces of CEL that policies share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from deletionguard.api import names
from deletionguard.api.resources import ACTION, POLICY_BINDING, Obj

USER = "request.userInfo.username"
# Helm fills in the namespace.
NOT_OPERATOR = f"{USER} != 'system:serviceaccount:{{{{ .Release.Namespace }}}}:{names.OPERATOR}'"
ON_ACTIONS = f"authorizer.group('{names.GROUP}').resource('{ACTION.plural}')"
ON_CLAIMS = "authorizer.group('').resource('persistentvolumeclaims')"


@dataclass(frozen=True)
class Policy:
    name: str
    purpose: str
    rules: Sequence[Obj]
    validations: Sequence[Obj]
    conditions: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    selectors: Obj = field(default_factory=dict)

    def manifests(self) -> list[Obj]:
        # Defaults are spelled out, because a sync tool compares these lists as a whole.
        constraints = {"matchPolicy": "Equivalent", "resourceRules": list(self.rules), **self.selectors}
        spec: Obj = {"failurePolicy": "Fail", "matchConstraints": constraints}
        for key, named in (("matchConditions", self.conditions), ("variables", self.variables)):
            if named:
                spec[key] = [{"name": name, "expression": text} for name, text in named.items()]
        spec["validations"] = list(self.validations)
        binding = {"policyName": self.name, "validationActions": ["Deny"]}
        specs = {"ValidatingAdmissionPolicy": spec, POLICY_BINDING.kind: binding}
        version = POLICY_BINDING.api_version
        return [
            {"apiVersion": version, "kind": kind, "metadata": {"name": self.name}, "spec": body}
            for kind, body in specs.items()
        ]


def rule(operations: str, *resources: str, group: str = names.GROUP) -> Obj:
    return {
        "apiGroups": [group],
        "apiVersions": ["*"],
        "operations": operations.split(),
        "resources": list(resources),
        "scope": "*",
    }


def require(expression: str, message: str) -> Obj:
    """`message` is text in which <...> is a CEL expression."""
    pieces = message.replace(">", "<").split("<")
    parts = [piece if index % 2 else f'"{piece}"' for index, piece in enumerate(pieces) if piece]
    if len(pieces) == 1:
        return {"expression": expression, "message": message, "reason": "Forbidden"}
    return {"expression": expression, "messageExpression": " + ".join(parts), "reason": "Forbidden"}


def where(namespace: str) -> str:
    return f"({namespace} == '' ? 'cluster-wide' : 'in namespace ' + {namespace})"


def override_reason(obj: str) -> str:
    annotations, key = f"{obj}.metadata.annotations", f"'{names.OVERRIDE_REASON}'"
    return f"has({annotations}) && {key} in {annotations} ? {annotations}[{key}].trim() : ''"
