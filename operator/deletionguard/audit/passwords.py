"""Finds Secrets without which saved data is of no use: a volume's key, or a password that a chart made up."""

import base64
import re
from contextlib import suppress

from deletionguard.audit.objects import SECRET, Item, Key, leaves, pairs, text

PASSWORD_KEY = re.compile(r"passw(or)?d|secret.?key|encryption.?key", re.IGNORECASE)
_RANDOM = re.compile(rb"[-\w+/=]{8,}")
_SECRET_NAME = re.compile(
    r"\.(secretKeyRef\.name|secretRef\.name|secret\.secretName|secret\.name|existingSecret\w*)$"
)
_NODE_SECRETS = ("nodeStageSecretRef", "nodePublishSecretRef")
_NODE_PARAMETERS = ("csi.storage.k8s.io/node-stage-secret", "csi.storage.k8s.io/node-publish-secret")


def made_up_keys(item: Item, given: bytes) -> tuple[str, ...]:
    """Gives the passwords in a chart's Secret that are nowhere in what the chart was given."""
    if item.kind != SECRET:
        return ()
    values = {key: value.encode(errors="replace") for key, value in pairs(item.body, "stringData").items()}
    for key, encoded in pairs(item.body, "data").items():
        with suppress(ValueError):
            values[key] = base64.b64decode(encoded)
    passwords = {
        key: value for key, value in values.items() if PASSWORD_KEY.search(key) and _RANDOM.fullmatch(value)
    }
    return tuple(
        key for key, value in passwords.items() if value not in given and base64.b64encode(value) not in given
    )


def secrets_used_by(workload: Item) -> set[str]:
    return {text(value) for path, value in leaves(workload.spec) if _SECRET_NAME.search(path)}


def key_secrets(claim: Item, volume: Item | None, storage_class: Item | None) -> list[Key]:
    """Gives the Secrets that a node needs to mount the claim's volume."""
    if volume:
        named = [
            (text(volume.spec, "csi", ref, "namespace"), text(volume.spec, "csi", ref, "name"))
            for ref in _NODE_SECRETS
        ]
    else:
        given = pairs(storage_class.body, "parameters") if storage_class else {}
        named = [
            (given.get(f"{use}-namespace", ""), given.get(f"{use}-name", "")) for use in _NODE_PARAMETERS
        ]
    filled = (
        [
            part.replace("${pvc.namespace}", claim.key.namespace).replace("${pvc.name}", claim.key.name)
            for part in pair
        ]
        for pair in named
    )
    return [Key(*SECRET, namespace, name) for namespace, name in filled if namespace]
