"""Holds the manifests that were read or rendered, and what could not be."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache

from deletionguard.audit import manifests, passwords
from deletionguard.audit.documents import Unreadable
from deletionguard.audit.objects import Item, Unchecked, significant_lines

parse = lru_cache(4096)(manifests.parse)  # The two sides of a plan are mostly the same.


@dataclass
class ManifestSource:
    items: list[Item] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # Not manifests.
    undeployed: dict[str, bytes] = field(default_factory=dict)  # Manifests that nothing lists.
    named: str = ""  # The file or folder with which the name of each file starts.

    def add_file(self, name: str, read: Callable[[], bytes]) -> None:
        try:
            parsed = parse(read())
        except Unreadable as error:
            parsed = manifests.ParsedFile(errors=[error])
        for item in parsed.items:
            made_up = passwords.made_up_keys(item, b"") if item.chart_file else ()
            self.items.append(replace(item, file=name, made_up_keys=made_up))
        self.unchecked += [unreadable(name, error) for error in parsed.errors]
        if parsed.has_others and not parsed.items and not parsed.errors:
            self.skipped.append(name)

    def extend(self, other: "ManifestSource") -> None:
        self.items += other.items
        self.unchecked += other.unchecked
        self.skipped += other.skipped
        self.undeployed |= other.undeployed

    def relative(self, file: str) -> str:
        """Gives the name that the file has on both sides of a plan. One that the user named has none."""
        return "" if file == self.named else file.removeprefix(f"{self.named}/")


def unreadable(file: str, error: Unreadable) -> Unchecked:
    content = "\n".join(significant_lines(error.content)).replace("\0", "")
    return Unchecked(f"{file}:{error.line}" if error.line else file, error.reason, file, content)
