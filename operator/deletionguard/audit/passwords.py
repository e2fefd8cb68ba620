"""Finds Secrets without which saved data is of no use: a volume's key, or a password that a chart made up."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress

from deletionguard.audit.objects import SECRET, Item, Key, leaves, pairs, text

PASSWORD_KEY = re.compile(r"passw(or)?d|secret.?key|encryption.?key", re.IGNORECASE)
_RANDOM = re.compile(rb"[-\w+/=]{8,}")
_SECRET_NAME = re.compile(r"\.(secret(Key)?Ref\.name|secret\.(secretName|name)|existingSecret\w*)$")


def made_up_keys(item: Item, given: bytes) -> tuple[str, ...]:
    """Gives the passwords in a chart's Secret that are nowhere in what the chart was given."""
    if item.kind != SECRET:
        return ()
    values = {key: value.encode(errors="replace") for key, value in pairs(item.body, "stringData").items()}
    for key, encoded in pairs(item.body, "data").items():
        with suppress(ValueError):
            values[key] = base64.b64decode(encoded)
    random = ((key, it) for key, it in values.items() if PASSWORD_KEY.search(key) and _RANDOM.fullmatch(it))
    return tuple(key for key, value in random if value not in given and base64.b64encode(value) not in given)


def secrets_used_by(workload: Item) -> set[str]:
    return {text(value) for path, value in leaves(workload.spec) if _SECRET_NAME.search(path)}


def key_secrets(claim: Item, volume: Item | None, storage_class: Item | None) -> Iterator[Key]:
    """Yields the Secrets that a node needs to mount the claim's volume."""
    given = pairs(storage_class.body, "parameters") if storage_class else {}
    for use in ("Stage", "Publish"):
        named = pairs(volume.spec, "csi", f"node{use}SecretRef") if volume else {}
        for part in ("namespace", "name") if not volume else ():
            value = given.get(f"csi.storage.k8s.io/node-{use.lower()}-secret-{part}", "")
            named[part] = re.sub(r"\$\{pvc\.(name|namespace)\}", lambda it: getattr(claim.key, it[1]), value)
        yield Key(*SECRET, named.get("namespace", ""), named.get("name", ""))
