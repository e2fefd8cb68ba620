"""Gives each finding an ID, and reads the IDs that a person has accepted."""

import posixpath
import re

from deletionguard.api import names
from deletionguard.audit.findings import Finding
from deletionguard.audit.objects import Unchecked, text

TRAILER = "Deletionguard-Accept"
ID = re.compile("[0-9a-f]{8}")
# Anywhere in a message, since a squash merge indents the trailers and leaves them in the middle.
_TRAILER_LINE = re.compile(rf"^\s*{TRAILER}\s*:(.*)", re.IGNORECASE | re.MULTILINE)


def id_of(finding: Finding, folder: str) -> str:
    """Depends on where the finding is and on what is at stake, and on no commit or line number."""
    stake: tuple[object, ...]
    if isinstance(finding, Unchecked):
        place, stake = finding.path, (finding.at_stake or finding.why,)
    else:
        item, place = finding.item, finding.item.entry_point
        volume = [text(item.spec, name) for name in ("storageClassName", "volumeName")]
        stake = (finding.outcome.value, item.cluster, *item.key, str(finding.data), *volume)
    return names.digest(ascii((posixpath.normpath(posixpath.join(folder, place)), *stake)), length=8)


def split(written: str) -> list[str]:
    return re.findall(r"[^\s,;`'\"\[\]]+", written.lower())


def in_messages(messages: str) -> list[str]:
    """Gives the IDs in the trailers. Other words there, such as a reason, are passed over."""
    return [word for line in _TRAILER_LINE.findall(messages) for word in split(line) if ID.fullmatch(word)]
