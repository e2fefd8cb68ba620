"""The API server's way into the cluster.

It asks by HTTP CONNECT over a private socket. The only places that it can reach are ready pods of this
sandbox, through their Services, and the node's logs.
"""

import asyncio
import contextlib
import random
from collections.abc import Callable, Iterable

from deletionguard.api.resources import Obj
from deletionguard.sandbox.node.pod import Pod
from deletionguard.sandbox.node.probes import port_number

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
KUBELET_PORT = 10250  # Only a name: nothing listens on it.
KUBELET_SOCKET = "kubelet.sock"
_BLOCK = 4096


class Addresses:
    """A random block of 127.0.0.0/8, so that pods of several sandboxes can all use the same ports."""

    def __init__(self) -> None:
        self._first = random.randrange(256, 4000) * _BLOCK
        self._next = random.randrange(_BLOCK)
        self.node = self._address(1)

    def take(self, in_use: set[str]) -> str:
        for _ in range(_BLOCK):
            self._next = (self._next + 1) % _BLOCK
            if 1 < self._next % 256 < 255 and (address := self._address(self._next)) not in in_use:
                return address
        raise OverflowError("the node has no address left for another pod")

    def _address(self, index: int) -> str:
        return "127." + ".".join(map(str, (self._first + index).to_bytes(3)))


class Router:
    def __init__(
        self, node: str, services: Callable[[], Iterable[Obj]], pods: Callable[[], Iterable[Pod]]
    ) -> None:
        self._node, self._services, self._pods = node, services, pods

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            request = await reader.readuntil(b"\r\n\r\n")
            try:
                far_reader, far_writer = await self._dial(request.split()[1].decode())
            except OSError:
                writer.write(b"HTTP/1.1 503 No ready pod\r\nContent-Length: 0\r\n\r\n")
                return
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))

    async def _dial(self, target: str) -> Streams:
        if target == f"{self._node}:{KUBELET_PORT}":
            return await asyncio.open_unix_connection(KUBELET_SOCKET)
        endpoints = [
            endpoint
            for service in self._services()
            for port in service["spec"].get("ports", ())
            if target == f"{service['spec'].get('clusterIP')}:{port['port']}"
            for endpoint in self._endpoints(service, port["targetPort"])
        ]
        if not endpoints:
            raise ConnectionRefusedError(target)
        return await asyncio.open_connection(*random.choice(endpoints))

    def _endpoints(self, service: Obj, target_port: int | str) -> Iterable[tuple[str, int]]:
        selector = service["spec"].get("selector")
        for pod in self._pods() if selector else ():
            meta, port = pod.obj["metadata"], port_number(target_port, pod.obj["spec"]["containers"])
            selected = selector.items() <= meta.get("labels", {}).items()
            if port and pod.ready and selected and meta["namespace"] == service["metadata"]["namespace"]:
                yield pod.address, port


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
