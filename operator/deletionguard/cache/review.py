"""An admission request, and the answer to it."""

import base64
from dataclasses import dataclass, field
from typing import Annotated

import orjson
from pydantic import BeforeValidator, Field

from deletionguard.api.base import Model, Person
from deletionguard.api.resources import Obj, Resource
from deletionguard.cache.watched import WatchedObject


class _Kind(Model):
    group: str = ""
    version: str
    kind: str


class _Plural(Model):
    resource: str


def _person(user_info: object) -> object:
    return Person.of(user_info) if isinstance(user_info, dict) and "username" in user_info else user_info


class Review(Model):
    uid: str
    kind: _Kind
    resource: _Plural
    namespace: str = ""
    user_info: Annotated[Person, BeforeValidator(_person)]
    object: Obj | None = None
    old_object: Obj | None = None
    options: Obj | None = Field(None)
    dry_run: bool = False

    def watched(self, obj: Obj) -> WatchedObject:
        """A collection delete has no name in the request, so everything is read from the object."""
        api_version = "/".join(filter(None, (self.kind.group, self.kind.version)))
        namespaced = bool(self.namespace) and (api_version, self.kind.kind) != ("v1", "Namespace")
        watched = WatchedObject.of(
            Resource(api_version, self.kind.kind, self.resource.resource, namespaced), obj
        )
        watched.namespace = self.namespace if namespaced else ""
        return watched

    @property
    def propagation(self) -> str | None:
        options = self.options or {}
        return "Orphan" if options.get("orphanDependents") else options.get("propagationPolicy")


@dataclass
class Answer:
    refusal: str | None = None
    warnings: list[str] = field(default_factory=list)
    patch: list[Obj] = field(default_factory=list)

    def set(self, path: str, value: object) -> None:
        self.patch.append({"op": "add", "path": path, "value": value})

    def encode(self, uid: str) -> bytes:
        response: Obj = {"uid": uid, "allowed": self.refusal is None, "warnings": self.warnings}
        if self.refusal is not None:
            response["status"] = {"code": 403, "reason": "Forbidden", "message": self.refusal}
        elif self.patch:
            response |= {
                "patchType": "JSONPatch",
                "patch": base64.b64encode(orjson.dumps(self.patch)).decode(),
            }
        return orjson.dumps(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )
