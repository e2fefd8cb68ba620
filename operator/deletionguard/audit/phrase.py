"""Keeps our words apart from users' text in a sentence, so that each output can quote it in its own way."""

from collections.abc import Callable, Sequence
from typing import LiteralString


class Phrase:
    __slots__ = ("_template", "_values")

    def __init__(self, template: LiteralString, *values: object) -> None:
        self._template, self._values = template, values

    def render(self, quote: Callable[[str], str]) -> str:
        return self._template.format(*(_render(value, quote) for value in self._values))

    def __str__(self) -> str:
        return self.render(str)


def _render(value: object, quote: Callable[[str], str]) -> str:
    if isinstance(value, Phrase):
        return value.render(quote)
    return str(value) if isinstance(value, int) else quote(str(value))


def counted(count: int, noun: LiteralString) -> Phrase:
    return Phrase("{} " + noun + ("" if count == 1 else "s"), count)


def some(values: Sequence[object], limit: int = 5) -> Phrase:
    shown = values[:limit]
    listed = Phrase(", ".join(["{}"] * len(shown)), *shown)
    return listed if len(values) <= limit else Phrase("{} and {} more", listed, len(values) - limit)
