"""A cache takes the answers to its own requests, which can come before or after the watch's events."""

import asyncio

from deletionguard.api.resources import CONFIG_MAP
from deletionguard.kube.informer import Cache


def config_map(ns, name):
    return {"metadata": {"namespace": ns, "name": name}}


async def until(check):
    async with asyncio.timeout(60):
        while not check():
            await asyncio.sleep(0.01)


async def catch_up(client, cache, ns):
    await client.create(CONFIG_MAP, config_map(ns, "last"))
    await until(lambda: cache.get(ns, "last"))


def following(kube, ns, scenario):
    """Runs the scenario beside a cache that has listed. Its watch stands still while `gate` is clear."""
    client, gate, held = kube.client, asyncio.Event(), []

    class Delaying:
        pages = client.pages

        async def watch(self, *arguments, **options):
            async for event in client.watch(*arguments, **options):
                await gate.wait()
                yield event

    async def run():
        cache = Cache(Delaying(), CONFIG_MAP, lambda _: held.append(cache.get(ns, "a")), namespace=ns)
        watching = asyncio.create_task(cache.informer.run())
        await cache.informer.listed.wait()
        try:
            await scenario(client, cache, gate, held)
        finally:
            watching.cancel()

    kube.run(run())


def test_an_answer_that_comes_after_the_deletion_is_not_stored(kube, ns):
    async def scenario(client, cache, gate, _):
        gate.set()
        answer = await client.create(CONFIG_MAP, config_map(ns, "a"))
        await client.delete(CONFIG_MAP, ns, "a")
        await catch_up(client, cache, ns)
        cache.put(answer)
        assert cache.get(ns, "a") is None

    following(kube, ns, scenario)


def test_the_deletion_of_an_earlier_object_leaves_the_newer_one_of_its_name(kube, ns):
    async def scenario(client, cache, gate, held):
        await client.create(CONFIG_MAP, config_map(ns, "a"))
        await client.delete(CONFIG_MAP, ns, "a")
        newer = await client.create(CONFIG_MAP, config_map(ns, "a"))
        held.clear()
        cache.put(newer)
        gate.set()
        await catch_up(client, cache, ns)
        assert {obj and obj["metadata"]["uid"] for obj in held} == {newer["metadata"]["uid"]}
        await client.delete(CONFIG_MAP, ns, "a")
        await until(lambda: cache.get(ns, "a") is None)

    following(kube, ns, scenario)
