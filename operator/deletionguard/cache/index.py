"""A mapping from keys to sets of values."""

from collections.abc import Hashable, Iterator
from itertools import chain
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)


class Index(Generic[K, V]):
    """Sets by key, which leaves no empty set behind.

    Most keys have one value. That is kept in a tuple, which takes a quarter of a set's memory.
    """

    def __init__(self) -> None:
        self._values: dict[K, set[V] | tuple[V]] = {}

    def __getitem__(self, key: K) -> set[V]:
        values = self._values.get(key, ())
        return values if isinstance(values, set) else set(values)

    def __bool__(self) -> bool:
        return bool(self._values)

    def keys(self) -> list[K]:
        return list(self._values)

    def values(self) -> Iterator[V]:
        return chain.from_iterable(self._values.values())

    def set(self, key: K, value: V, present: bool) -> None:
        values = self[key]
        if present:
            values.add(value)
        else:
            values.discard(value)
        if len(values) > 1:
            self._values[key] = values
        elif values:
            self._values[key] = (next(iter(values)),)
        else:
            self._values.pop(key, None)
