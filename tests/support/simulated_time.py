"""For asyncio code that does no I/O: the clock starts at zero, and jumps over every wait."""

import asyncio

import looptime


def run(scenario):
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(start=0, noop_cycles=0)) as runner:
        return runner.run(scenario)
