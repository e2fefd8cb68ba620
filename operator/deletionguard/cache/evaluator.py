"""Evaluates users' CEL in child processes, so that a costly expression stalls nobody else.

The library neither yields nor can be interrupted, and a short expression can double a string until memory
runs out. Each namespace has one expression evaluated at a time, and the costly namespaces together have one.
"""

import asyncio
import contextlib
import sys
import time
from collections.abc import AsyncIterator
from typing import Literal
from weakref import WeakValueDictionary

import orjson
import structlog

from deletionguard.api.resources import Obj

log = structlog.get_logger()
SECONDS = 2.0
_PROCESSES = 3
_COSTLY_CPU_SECONDS = 0.1
_RECHECK_SECONDS = 10.0
_CANNOT_START = "the process that evaluates CEL cannot start: "
_REMEMBERED_FOR = 60.0
_TOO_COSTLY = f"it needs more than {SECONDS:g} s or 256 MiB"


class EvaluationError(Exception):
    pass


class _CelProcess:
    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> str | None:
        """Unless it is running. Returns why it cannot."""
        if self._process and self._process.returncode is None:
            return None
        pipe = asyncio.subprocess.PIPE
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "deletionguard.cache.cel_worker"),
            stdin=pipe,
            stdout=pipe,
            stderr=asyncio.subprocess.DEVNULL,
        )
        assert self._process.stdout
        greeting = (await self._process.stdout.readline()).decode(errors="replace").strip()
        return None if greeting == "ready" else _CANNOT_START + (greeting or "it ended at once")

    async def ask(self, question: bytes) -> bytes:
        """Empty if it took too long, or died."""
        assert self._process
        assert self._process.stdin
        assert self._process.stdout
        with contextlib.suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(SECONDS):
                self._process.stdin.write(question)
                await self._process.stdin.drain()
                return await self._process.stdout.readline()
        return b""

    async def close(self) -> None:
        process, self._process = self._process, None
        if process and process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()


class Evaluator:
    def __init__(self) -> None:
        self.failure: str | None = "the process that evaluates CEL has not been tried yet"
        self._idle: asyncio.LifoQueue[_CelProcess] = asyncio.LifoQueue()  # So that few are ever started.
        for _ in range(_PROCESSES):
            self._idle.put_nowait(_CelProcess())
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # By namespace.
        self._turn_of_the_costly = asyncio.Lock()
        # Until when: by namespace, and by expression and namespace.
        self._costly: dict[str, float] = {}
        self._banned: dict[tuple[str, str], float] = {}

    async def evaluate(self, use: Literal["check", "when"], expression: str, data: Obj | None) -> bool:
        """Without data, it only compiles."""
        # One tenant's data can make an expression costly that another tenant uses too.
        namespace = (data or {}).get("target", {}).get("metadata", {}).get("namespace", "")
        async with self._turn_of(namespace):
            if (expression, namespace) in self._banned:
                raise EvaluationError(_TOO_COSTLY)
            answer = await self._ask(orjson.dumps([use, expression, data]) + b"\n")
            result, cpu_seconds = orjson.loads(answer) if answer else (_TOO_COSTLY, SECONDS)
            until = time.monotonic() + _REMEMBERED_FOR
            if cpu_seconds > _COSTLY_CPU_SECONDS:
                self._costly[namespace] = until
            if not answer:
                self._banned[expression, namespace] = until
        if isinstance(result, str):
            raise EvaluationError(result)
        return result is True

    @contextlib.asynccontextmanager
    async def _turn_of(self, namespace: str) -> AsyncIterator[None]:
        async with self._turns.setdefault(namespace, asyncio.Lock()):
            now = time.monotonic()
            self._costly = {key: until for key, until in self._costly.items() if until > now}
            self._banned = {key: until for key, until in self._banned.items() if until > now}
            async with self._turn_of_the_costly if namespace in self._costly else contextlib.nullcontext():
                yield

    async def _ask(self, question: bytes) -> bytes:
        process, answer = await self._idle.get(), b""
        try:
            self.failure = await process.start()
            if self.failure:
                raise EvaluationError(self.failure)
            answer = await process.ask(question)
            return answer
        finally:
            try:
                if not answer:  # Also when cancelled: its late answer must not meet the next question.
                    await process.close()
            finally:
                self._idle.put_nowait(process)

    async def keep_checking(self) -> None:
        """Finds out at start-up, and not at the first DELETE, that expressions cannot be evaluated."""
        while True:
            if self.failure:
                try:
                    await self.evaluate("when", "true", None)
                except EvaluationError as error:
                    log.error("cannot evaluate expressions", error=str(error))
                await self.close()  # Most installations never use it.
            await asyncio.sleep(_RECHECK_SECONDS)

    async def close(self) -> None:
        """Ends the processes that are idle. They start again when they are needed."""
        idle = [self._idle.get_nowait() for _ in range(self._idle.qsize())]
        for _ in idle:
            self._idle.put_nowait(_CelProcess())
        for process in idle:
            await process.close()
