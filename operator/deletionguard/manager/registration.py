"""Keeps the certificate Secret and the two webhook configurations.

The operator owns them, not the chart: a chart cannot know the kinds in use, and a certificate that
it generated would drift for ever under Argo CD. The chart's ClusterRole is their owner, so they go
with it however it is removed.
"""

import asyncio
import base64
import contextlib
from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from urllib.parse import urlsplit

import structlog

from deletionguard.api import names
from deletionguard.api.resources import (
    CLUSTER_ROLE,
    MUTATING_WEBHOOKS,
    POD,
    SECRET,
    VALIDATING_WEBHOOKS,
    Obj,
    Resource,
)
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.settings import OperatorConfig
from deletionguard.cache.times import utc_now
from deletionguard.crossplane.due_families import DueFamilies
from deletionguard.kube.client import ApiError, Client
from deletionguard.kube.informer import Cache
from deletionguard.manager import certificates, crossplane_rules, paths, rules
from deletionguard.manager.certificates import Pair, Serving, UnusableCertificate
from deletionguard.restores.lineage import ClaimName

log = structlog.get_logger()
# Without it, AKS takes every namespace with the label `control-plane` out of each webhook.
AKS_OPT_OUT = {"admissions.enforcer/disabled": "true"}
_OPERATOR_PODS = "app.kubernetes.io/name=deletionguard,app.kubernetes.io/component=operator"
_RUNNING = "status.phase=Running"


class Registration:
    def __init__(self, client: Client, settings: OperatorConfig) -> None:
        self.serving = Serving(settings.certificate_lifetime)
        self.on_change: Callable[[], None] = lambda: None
        self._settings = settings
        self._host = (
            urlsplit(settings.webhook_url or "").hostname or f"{names.OPERATOR}.{settings.namespace}.svc"
        )
        self._changed = asyncio.Event()
        self._secret = self._follow(client, SECRET, names.CERTIFICATE_SECRET)
        self._issued = self._follow(client, SECRET, names.ISSUED_CERTIFICATE_SECRET)
        self._configurations = [
            self._follow(client, kind, names.OPERATOR) for kind in (VALIDATING_WEBHOOKS, MUTATING_WEBHOOKS)
        ]
        self._caches = [self._secret, *self._configurations]
        if settings.cert_manager:
            self._caches.append(self._issued)
        # By kind: what we sent, and the version that gave.
        self._applied: dict[str, tuple[list[Obj], str]] = {}
        self._username = ""
        self._paths = paths.KnownPaths()
        self._round = paths.NEVER_SHOWN
        self._round_ends: datetime | None = None

    def _follow(self, client: Client, resource: Resource, name: str) -> Cache:
        def changed(_: Obj) -> None:
            self._paths.follow((hook for hooks in self._registered() for hook in hooks), utc_now())
            self._changed.set()
            self.on_change()

        return Cache(
            client, resource, changed, namespace=self._settings.namespace, fields=f"metadata.name={name}"
        )

    def _registered(self) -> list[list[Obj]]:
        return [(cache.get("", names.OPERATOR) or {}).get("webhooks") or [] for cache in self._configurations]

    def _pairs(self) -> list[Pair]:
        return certificates.read(
            self._secret.get(self._settings.namespace, names.CERTIFICATE_SECRET), self._host, utc_now()
        )

    def _issued_pair(self) -> Pair:
        secret = self._issued.get(self._settings.namespace, names.ISSUED_CERTIFICATE_SECRET)
        try:
            return certificates.read_issued(secret, self._host, utc_now())
        except UnusableCertificate as error:
            raise UnusableCertificate(
                f"cert-manager's Secret {names.ISSUED_CERTIFICATE_SECRET} cannot be used, because {error}; "
                f"see: kubectl describe certificate {names.OPERATOR} -n {self._settings.namespace}"
            ) from None

    def _by_preference(self) -> list[Pair]:
        """cert-manager's present one comes last, even if an earlier one lives longer."""
        try:
            issued = self._issued_pair()
        except UnusableCertificate:
            return self._pairs()
        return sorted(self._pairs(), key=lambda pair: pair == issued)

    def why_no_certificate(self) -> str | None:
        if self.serving.loaded and self.serving.loaded.expires > utc_now():
            return None
        try:
            if self._settings.cert_manager:
                self._issued_pair()
        except UnusableCertificate as error:
            return str(error)
        return "it has no trusted certificate yet"

    def knows_path(self, path: str) -> bool:
        return self._paths.accepts(path, self._path_keys(), utc_now())

    def _path_keys(self) -> Iterator[bytes]:
        """Reads the certificates only when they are asked for, which a registered path spares."""
        yield from (pair.pem for pair in self._pairs())

    def end_round(self) -> None:
        """Has the paths replaced that an outage may have shown."""
        self._round_ends = None

    async def run(self) -> None:
        """On every replica."""
        async with asyncio.TaskGroup() as group:
            for cache in self._caches:
                group.create_task(cache.informer.run())
            while True:
                self._changed.clear()
                self.serving.choose([pair for pair in self._by_preference() if self._is_trusted(pair)])
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(
                        min(30, self._settings.certificate_lifetime.total_seconds() / 20)
                    ):
                        await self._changed.wait()

    def _is_trusted(self, pair: Pair) -> bool:
        return all(
            hooks and pair.public in base64.b64decode(hooks[0]["clientConfig"].get("caBundle", ""))
            for hooks in self._registered()
        )

    async def reconcile(self, cluster: ClusterAccess, due_back: Collection[ClaimName]) -> float:
        """On the leader. Returns the seconds until the certificate or a path must change."""
        for cache in self._caches:
            await cache.informer.listed.wait()
        keep_current = self._take_in_issued if self._settings.cert_manager else self._renew
        pairs = await keep_current(cluster.client)
        bundle = base64.b64encode(b"".join(pair.public for pair in pairs)).decode()
        key, due = certificates.path_key(pairs, utc_now())
        round_ends = self._begin_round_if_due()
        kept = await self._paths_of_older_replicas(cluster.client)

        def hidden(hook: Obj) -> Obj:
            endpoint = paths.endpoint_of(paths.of_hook(hook))
            number = self._round if hook["failurePolicy"] == "Fail" else paths.NEVER_SHOWN
            return {**hook, "clientConfig": reach(kept.get(endpoint) or paths.make(key, endpoint, number))}

        def reach(path: str) -> Obj:
            if url := self._settings.webhook_url:
                return {"caBundle": bundle, "url": url.rstrip("/") + path}
            return {
                "caBundle": bundle,
                "service": {"namespace": self._settings.namespace, "name": names.OPERATOR, "path": path},
            }

        if not self._username:
            self._username = (await cluster.client.whoami()).username
        mutating = rules.mutating(cluster.state, reach, self._username, self._settings.extra_kinds)
        if self._settings.keep_secrets:
            mutating += rules.for_secrets(cluster.state, reach("/secret"), self._username)
        validating = rules.validating(cluster.state, reach, due_back)
        validating += rules.for_empty_databases(cluster.state, reach("/start-empty"))
        validating += rules.for_trail(cluster.state, reach)
        if self._settings.crossplane:
            validating += crossplane_rules.validating(cluster.state, reach)
            mutating += crossplane_rules.mutating(cluster.state, reach, self._username, self._settings)
        for cache, hooks in zip(self._configurations, (validating, mutating), strict=True):
            allowed = rules.allowed_on_autopilot(hooks) if self._settings.autopilot else hooks
            await self._apply(cluster.client, cache, list(map(hidden, allowed)))
        cluster.state.index(DueFamilies).note_stored(cluster.clock())
        if not self._settings.cert_manager:
            due = min(due, pairs[-1].expires - self._settings.certificate_lifetime / 3)
        return 1 if kept else (min(due, round_ends) - utc_now()).total_seconds()

    def _begin_round_if_due(self) -> datetime:
        """Returns when the round ends."""
        now = utc_now()
        if self._round_ends is None or self._round_ends <= now:
            self._round, self._round_ends = self._paths.next_round(now), now + paths.ROUND
        return self._round_ends

    async def _paths_of_older_replicas(self, client: Client) -> dict[str, str]:
        """Returns, by endpoint, the paths that must stay until the last replica with plain paths has gone."""
        if "/delete" not in self._paths.registered:
            return {}
        pods = await client.list(POD, self._settings.namespace, labels=_OPERATOR_PODS, fields=_RUNNING)
        if len({pod["metadata"]["labels"].get("pod-template-hash") for pod in pods}) < 2:
            return {}
        return {paths.endpoint_of(path): path for path in self._paths.registered}

    async def _renew(self, client: Client) -> list[Pair]:
        pairs, lifetime, now = self._pairs(), self._settings.certificate_lifetime, utc_now()
        if pairs and pairs[-1].expires - now > lifetime / 3:
            return pairs
        return await self._store(client, [*pairs, certificates.issue(self._host, now, lifetime)])

    async def _take_in_issued(self, client: Client) -> list[Pair]:
        """cert-manager overwrites its Secret, so ours keeps the certificate that replicas still serve."""
        pairs = self._pairs()
        try:
            issued = self._issued_pair()
        except UnusableCertificate as error:
            if not pairs:
                raise ApiError(404, str(error)) from None
            log.warning("keeping the present certificate", why=str(error))
            return pairs
        return pairs if issued in pairs else await self._store(client, [*pairs, issued])

    async def _store(self, client: Client, pairs: list[Pair]) -> list[Pair]:
        meta = {"namespace": self._settings.namespace, "name": names.CERTIFICATE_SECRET}
        stored = self._secret.get(*meta.values())
        secret = stored or {"metadata": {**meta, "ownerReferences": await _owner(client)}}
        write = client.replace if stored else client.create
        self._secret.put(await write(SECRET, {**secret, "data": certificates.as_data(pairs)}))
        return self._pairs()

    async def _apply(self, client: Client, cache: Cache, hooks: list[Obj]) -> None:
        resource, present = cache.informer.resource, cache.get("", names.OPERATOR)
        if present and self._applied.get(resource.kind) == (hooks, present["metadata"]["resourceVersion"]):
            return
        owners = (present and present["metadata"].get("ownerReferences")) or await _owner(client)
        meta = {"name": names.OPERATOR, "labels": AKS_OPT_OUT, "ownerReferences": owners}
        # Only then: taking the selectors back at every change could be a fight without end.
        had_not_opted_out = present and not AKS_OPT_OUT.keys() <= present["metadata"].get("labels", {}).keys()
        sent = [{**hook, "namespaceSelector": {}} for hook in hooks] if had_not_opted_out else hooks
        stored = await client.apply(resource, {"metadata": meta, "webhooks": sent})
        self._applied[resource.kind] = hooks, stored["metadata"]["resourceVersion"]
        cache.put(stored)


async def _owner(client: Client) -> list[Obj]:
    role = await client.get(CLUSTER_ROLE, None, names.OPERATOR, metadata_only=True)
    if role is None:
        raise ApiError(404, f"ClusterRole {names.OPERATOR} does not exist; is the chart installed?")
    return [CLUSTER_ROLE.reference(names.OPERATOR, role["metadata"]["uid"])]
