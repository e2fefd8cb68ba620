"""`test-notifications`: has the operator send a message on each route, and waits for the results."""

import asyncio
import contextlib
import secrets

from deletionguard.api import names
from deletionguard.api.notifications import RouteResult, RouteTrial
from deletionguard.api.resources import CONFIG_MAP
from deletionguard.cache.trial_store import TrialStore
from deletionguard.kube.client import ApiError, Client
from deletionguard.plugin.errors import Code, Problem


async def send(client: Client, routes: list[str], seconds: float) -> list[RouteResult]:
    if not await client.can("create", CONFIG_MAP, names.VAULT):
        raise Problem(f"a test message needs the right to create ConfigMaps in {names.VAULT}", Code.FORBIDDEN)
    if not await client.get(CONFIG_MAP, names.VAULT, names.OUTBOX, metadata_only=True):
        raise Problem(
            "no operator with notifications has run here: set notifications.routes in the chart",
            Code.NOT_FOUND,
        )
    me = await client.whoami()
    store = TrialStore()
    name = f"{store.role}-{secrets.token_hex(6)}"
    trial = RouteTrial(by=me, routes=list(dict.fromkeys(routes)))
    await store.write(client, name, trial, None)
    try:
        async with asyncio.timeout(seconds):
            return await _results(client, store, name)
    except TimeoutError:
        raise Problem(
            f"the operator gave no result within {seconds:g} s. Check that it is running", Code.WAITING
        ) from None
    finally:
        with contextlib.suppress(ApiError):  # The operator removes one that is left behind.
            await store.delete(client, name)


async def _results(client: Client, store: TrialStore, name: str) -> list[RouteResult]:
    while trial := await store.read(client, name):
        if trial.results is not None:
            return trial.results
        await asyncio.sleep(0.25)
    raise Problem("the request was deleted before the operator had answered it")
