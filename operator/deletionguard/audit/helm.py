"""Reads Helm's stored releases, and knows which of a chart's files an uninstall deletes."""

import base64
import zlib
from dataclasses import dataclass
from typing import Any

import orjson

from deletionguard.audit import manifests, passwords
from deletionguard.audit.documents import Unreadable
from deletionguard.audit.objects import Item, Key, dig, entries, text, words

MAX_RELEASE_BYTES = 64 * 2**20
POLICY = "helm.sh/resource-policy"


@dataclass(eq=False)
class StoredRelease:
    key: Key
    stored: list[Item]  # What an uninstall deletes. Hooks and a chart's crds/ are not among them.
    has_pre_delete_hook: bool


def release_key(namespace: str, name: str) -> Key:
    return Key("helm.sh", "Helm release", namespace, name)


def keeps(item: Item) -> bool:
    return item.annotations.get(POLICY, "").strip().lower() == "keep"


def is_template(chart_file: str) -> bool:
    """Accepts `app/templates/crds/x.yaml`, but not `app/crds/x.yaml` or `app/charts/sub/crds/x.yaml`."""
    parts = chart_file.split("/")[1:]
    while parts[:1] == ["charts"]:
        parts = parts[2:]
    return parts[:1] == ["templates"]


def decode(payload: str, *, from_secret: bool = True) -> StoredRelease:
    """Reads base64(gzip(JSON)), which a Secret wraps in base64 once more. Raises Unreadable."""
    try:
        data = base64.b64decode(payload, validate=True)
        if from_secret:
            data = base64.b64decode(data, validate=True)
    except ValueError:
        raise Unreadable("the stored release is not base64") from None
    try:
        release = orjson.loads(_gunzip(data) if data.startswith(b"\x1f\x8b") else data)
    except orjson.JSONDecodeError as error:
        raise Unreadable(f"the stored release is not JSON: {error.msg}") from None
    return _release(release)


def _gunzip(data: bytes) -> bytes:
    stream = zlib.decompressobj(wbits=31)
    try:
        plain = stream.decompress(data, MAX_RELEASE_BYTES + 1)
    except zlib.error:
        raise Unreadable("the stored release is damaged") from None
    if len(plain) > MAX_RELEASE_BYTES:
        raise Unreadable(f"the stored release unpacks to more than {MAX_RELEASE_BYTES // 2**20} MiB")
    if not stream.eof:
        raise Unreadable("the stored release is cut short")
    return plain


def _release(release: Any) -> StoredRelease:
    if not text(release, "name") or not isinstance(release.get("manifest", ""), str):
        raise Unreadable("the stored release is not in Helm's format")
    parsed = manifests.parse(text(release, "manifest").encode(), "")
    if parsed.errors:
        raise Unreadable(f"line {parsed.errors[0].line} of the stored manifest: {parsed.errors[0].reason}")
    given = _given_text(release)
    for item in parsed.items:
        item.made_up_keys = passwords.made_up_keys(item, given)
        item.body = {}  # No rule reads the rest, and it may be a Secret's.
    hooked = any("pre-delete" in words(hook, "events") for hook in entries(release, "hooks"))
    return StoredRelease(release_key(text(release, "namespace"), text(release, "name")), parsed.items, hooked)


def _given_text(release: Any) -> bytes:
    """Joins the values and the templates. What is in none of them was generated."""
    values = orjson.dumps([dig(release, "config"), dig(release, "chart", "values")])
    try:
        templates = [base64.b64decode(text(file, "data")) for file in entries(release, "chart", "templates")]
    except ValueError:
        raise Unreadable("the stored release has a template that is not base64") from None
    return b"\n".join([values, *templates])
