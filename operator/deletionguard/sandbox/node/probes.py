"""HTTP and TCP probes. They go to the pod's own address, whatever host they name."""

import asyncio

import aiohttp

from deletionguard.api.resources import Obj

_EAGER_PAUSE = 0.1
_EAGER_SECONDS = 30


def port_number(port: int | str, containers: list[Obj]) -> int | None:
    named = {each.get("name"): each["containerPort"] for one in containers for each in one.get("ports", ())}
    return port if isinstance(port, int) else named.get(port)


class Probe:
    """One that is absent, or of a kind that needs the image (exec, gRPC), always passes."""

    def __init__(self, container: Obj, kind: str, address: str) -> None:
        self._spec, self._address = container.get(kind, {}), address
        self._action = self._spec.get("httpGet") or self._spec.get("tcpSocket")
        self._port = port_number(self._action["port"], [container]) if self._action else None

    @property
    def allowance(self) -> float | None:
        """How long a start-up probe may go on failing."""
        if not self._action:
            return None
        spec = self._spec
        return float(spec.get("initialDelaySeconds", 0) + spec["periodSeconds"] * spec["failureThreshold"])

    async def until_passing(self) -> None:
        """Asks far more often than a kubelet at first, so that nobody waits out a period."""
        slow_from = asyncio.get_running_loop().time() + _EAGER_SECONDS
        while self._action and not await self._passes():
            await asyncio.sleep(_EAGER_PAUSE if asyncio.get_running_loop().time() < slow_from else 1)

    async def until_failing(self) -> None:
        if not self._action:
            await asyncio.Future()
        await asyncio.sleep(self._spec.get("initialDelaySeconds", 0))
        failures = 0
        while failures < self._spec["failureThreshold"]:
            await asyncio.sleep(self._spec["periodSeconds"])
            failures = 0 if await self._passes() else failures + 1

    async def _passes(self) -> bool:
        if self._port is None:
            return False
        try:
            async with asyncio.timeout(self._spec["timeoutSeconds"]):
                if "httpGet" in self._spec:
                    return await self._get(self._spec["httpGet"])
                (await asyncio.open_connection(self._address, self._port))[1].close()
                return True
        except (OSError, aiohttp.ClientError):
            return False

    async def _get(self, action: Obj) -> bool:
        url = f"{action['scheme'].lower()}://{self._address}:{self._port}/{action['path'].lstrip('/')}"
        headers = [(each["name"], each["value"]) for each in action.get("httpHeaders", ())]
        async with (
            aiohttp.ClientSession() as session,
            session.get(url, headers=headers, ssl=False, allow_redirects=False) as response,
        ):
            return response.status < 400
