"""The part of a kubelet's API behind `kubectl logs`."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Callable, Iterable

from aiohttp import web

from deletionguard.kube.informer import key_of
from deletionguard.sandbox.node.container import Container
from deletionguard.sandbox.node.network import KUBELET_SOCKET
from deletionguard.sandbox.node.pod import Pod


@contextlib.asynccontextmanager
async def serving_logs(pods: Callable[[], Iterable[Pod]]) -> AsyncIterator[None]:
    async def answer(request: web.Request) -> web.StreamResponse:
        asked = request.match_info
        for pod in pods():
            for container in (*pod.inits, *pod.mains):
                if (*key_of(pod.obj), container.spec["name"]) == (asked["ns"], asked["pod"], asked["name"]):
                    return await _stream(request, container)
        raise web.HTTPNotFound(text="no such container")

    app = web.Application()
    app.router.add_get("/containerLogs/{ns}/{pod}/{name}", answer)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain("server.crt", "server.key")
    await runner.setup()
    await web.UnixSite(runner, KUBELET_SOCKET, ssl_context=context).start()
    try:
        yield
    finally:
        await runner.cleanup()


async def _stream(request: web.Request, container: Container) -> web.StreamResponse:
    offsets, previous = container.log_offsets, request.query.get("previous") == "true"
    if len(offsets) < 1 + previous:
        raise web.HTTPBadRequest(text=f"container {container.spec['name']} has had no such run")
    response = web.StreamResponse()
    await response.prepare(request)
    with contextlib.suppress(FileNotFoundError), container.log.open("rb") as file:
        file.seek(offsets[-1 - previous])
        lines = file.read(offsets[-1] - offsets[-2] if previous else -1).splitlines(keepends=True)
        wanted = int(request.query.get("tailLines", len(lines)))
        await response.write(b"".join(lines[max(len(lines) - wanted, 0) :]))
        while request.query.get("follow") == "true" and not previous and "running" in container.state:
            await asyncio.sleep(0.2)
            await response.write(file.read())
    return response
