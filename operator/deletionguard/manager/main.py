"""Runs a replica under Kopf. The handlers are in `handlers`."""

import asyncio
import asyncio.sslproto
import gc
from typing import Any, cast

import kopf

from deletionguard.cache.settings import OperatorConfig
from deletionguard.kube.client import Client
from deletionguard.manager import handlers
from deletionguard.manager.replica import Replica

_OTHERS_NOTICE_IN = 3.0  # The other replicas must read the rolled-back Lease before anyone renews it.
# Each connection has a buffer, of 256 KiB by default, and a mass deletion opens hundreds of connections.
TLS_BUFFER_BYTES = 32 * 1024


async def run(client: Client, config: OperatorConfig) -> None:
    gc.freeze()  # The libraries' objects never go, and a full collection would stall the webhook on them.
    asyncio.sslproto.SSLProtocol.max_size = TLS_BUFFER_BYTES
    while await _run_replica(Replica(client, config), config):
        await asyncio.sleep(_OTHERS_NOTICE_IN)


async def _run_replica(replica: Replica, config: OperatorConfig) -> bool:
    """Returns whether it must start again, with nothing remembered."""
    await kopf.operator(
        registry=handlers.registry,
        memo=kopf.Memo(replica=replica),
        # Kopf would otherwise look up the user's name, and the image's user has none.
        identity=cast(Any, config.identity),
        standalone=True,
        clusterwide=True,
        liveness_endpoint=config.liveness_endpoint,
        stop_flag=replica.ended,
    )
    replica.raise_if_failed()
    return replica.rolled_back
