"""Runs a replica under Kopf, which owns the process's life cycle and watches guards and actions.

Kopf is given `on.event` handlers only. Its finalizer is removed after errors and timeouts, and its
other handlers write to users' objects.
"""

import asyncio
import asyncio.sslproto
import contextlib
import gc
from typing import Any, cast

import kopf
import structlog

from deletionguard.api.resources import ACTION, CLUSTER_GUARD, GUARD, RECORD, Obj
from deletionguard.cluster.settings import Settings
from deletionguard.controller.replica import Replica
from deletionguard.kube import discovery
from deletionguard.kube.client import WATCH_SECONDS, ApiError, Client

log = structlog.get_logger()


async def run(client: Client, settings: Settings) -> None:
    # asyncio gives each TLS connection a buffer of 256 KiB, and a mass deletion opens hundreds.
    asyncio.sslproto.SSLProtocol.max_size = 16 * 1024
    gc.freeze()  # The libraries' objects never go, and a full collection would stall the webhook on them.
    replica, stop = Replica(client, settings), asyncio.Event()
    serving = asyncio.create_task(replica.run())
    serving.add_done_callback(lambda _: stop.set())
    try:
        await _await_crds(client, stop)
        await kopf.operator(
            registry=_registry(client, replica),
            settings=_settings(),
            # Kopf would otherwise look up the user's name, and the image's user has none.
            identity=cast(Any, settings.identity),
            standalone=True,
            clusterwide=True,
            stop_flag=stop,
        )
    finally:
        serving.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await serving


async def _await_crds(client: Client, stop: asyncio.Event) -> None:
    while not stop.is_set():
        try:
            served = {each.resource for each in await discovery.served(client, GUARD.api_version)}
            if served >= {GUARD, CLUSTER_GUARD, RECORD, ACTION}:
                return
            log.warning("waiting for DeletionGuard's CRDs to be installed")
        except ApiError as error:
            log.warning("waiting for the API server", error=str(error))
        await asyncio.sleep(1)


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.persistence.finalizer = "unused.deletionguard.io/kopf"  # Kopf strips any finalizer of this name.
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.watching.chunk_size = 500
    settings.watching.server_timeout = WATCH_SECONDS
    settings.watching.client_timeout = WATCH_SECONDS + 10
    settings.watching.connect_timeout = 10
    settings.queueing.idle_timeout = 1
    settings.queueing.exit_timeout = 0.2
    # Giving up would end the process, and with it the webhooks.
    settings.networking.error_backoffs = [1] * 300
    return settings


def _registry(client: Client, replica: Replica) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    async def login(**_: Any) -> kopf.ConnectionInfo:
        scheme, _space, token = (await client.authorization() or "").partition(" ")
        config = client.settings
        return kopf.ConnectionInfo(
            server=config.host,
            ca_path=config.ssl_ca_cert,
            insecure=not config.verify_ssl,
            scheme=scheme or None,
            token=token or None,
            certificate_path=config.cert_file,
            private_key_path=config.key_file,
            proxy_url=config.proxy or None,
        )

    async def guard_changed(event: Any, **_: Any) -> None:
        if replica.leader:
            replica.leader.guard_seen(event["object"]["metadata"], gone=event["type"] == "DELETED")

    async def action_changed(event: Any, **_: Any) -> None:
        action: Obj = event["object"]
        if replica.leader and not action.get("status"):
            replica.leader.soon("action", action["metadata"]["namespace"], action["metadata"]["name"])

    kopf.on.login(registry=registry)(login)
    for resource, handler in (
        (GUARD, guard_changed),
        (CLUSTER_GUARD, guard_changed),
        (ACTION, action_changed),
    ):
        kopf.on.event(resource.group, resource.version, resource.plural, registry=registry)(handler)
    return registry
