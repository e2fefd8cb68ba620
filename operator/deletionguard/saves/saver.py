"""Offers the plans of a save to the engine that runs the preserving gates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from deletionguard.cache.outcomes import Outcome
from deletionguard.cache.watched import WatchedObject
from deletionguard.saves import custody, save
from deletionguard.saves.apply import Applier
from deletionguard.saves.keep import Keep, WantedSnapshot


@dataclass(frozen=True)
class Saver:
    applier: Applier
    target: WatchedObject

    @property
    def has_volume(self) -> bool:
        return custody.has_volume(self.applier.update.record)

    async def keep(self, ask_gate: Callable[[], Keep]) -> Outcome:
        return await self.applier.run(partial(save.plan, target=self.target, ask_gate=ask_gate))

    async def retain_volume(self) -> Outcome:
        return await self.applier.run(partial(save.retain_volume, claim=self.target))

    async def abandon_snapshots_except(self, wanted: Sequence[WantedSnapshot]) -> None:
        await self.applier.run(partial(save.abandon_unwanted, wanted=wanted))
