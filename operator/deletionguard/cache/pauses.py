"""Goes through a large mapping without keeping other tasks waiting."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import TypeVar

T = TypeVar("T")
_BETWEEN_PAUSES = 20


async def with_pauses(values: Mapping[str, T]) -> AsyncIterator[tuple[str, T]]:
    """Yields each entry as it is when its turn comes, and passes over those that have gone by then.

    Going through 10,000 records takes seconds, in which the Lease must be renewed and reviews answered.
    """
    for count, key in enumerate(list(values), start=1):
        if count % _BETWEEN_PAUSES == 0:
            await asyncio.sleep(0)
        if key in values:
            yield key, values[key]
