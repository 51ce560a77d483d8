"""A package lives while anything refers to it, and no longer, on each store."""

import asyncio
import contextlib
import os
import random
import time

import pytest

from remora.testing import eventually
from support.packages import cached, package_name, stored, upload, zip_of
from support.processes import until_exists
from support.redis import Redis

EXPIRY = 2
OPTIONS = {
    "config": "[jobs]\nmax_running = 1",
    "env": {"RAY_RUNTIME_ENV_TEMPORARY_REFERENCE_EXPIRATION_S": str(EXPIRY)},
}
SEED = int(os.environ.get("REFERENCE_SEED", "1"))


@pytest.fixture
def stores(minimal_ray, start_agent):
    """A way to start an agent on each store. Tests take them side by side, as most is waiting."""
    with Redis() as redis:
        yield {
            "embedded": lambda **_: start_agent(**OPTIONS),
            "redis": lambda **more: redis.start_agent(start_agent, **OPTIONS, **more),
            "gcs": lambda **more: minimal_ray.start_agent(start_agent, **OPTIONS, **more),
        }


async def on_each(stores, check, names=("embedded", "redis", "gcs")):
    async with asyncio.TaskGroup() as group:
        for name in names:
            group.create_task(check(name, stores[name]))


async def exists(agent, uri):
    reply = await agent.request("GET", f"/api/packages/gcs/{uri.removeprefix('gcs://')}")
    assert reply.status in (200, 404), reply.text
    return reply.status == 200


async def until_nothing_is_left(agent):
    """The store is emptied by time alone. The node's copies go with their jobs."""

    async def store_is_empty():
        return not await stored(agent)

    async def no_copy_is_left():
        return not await cached(agent, "upload")

    await eventually(store_is_empty)
    for job in (await agent.get("/remora/v1/jobs", params={"limit": 1000}))["jobs"]:
        await agent.request("DELETE", f"/api/jobs/{job['id']}")
    await eventually(no_copy_is_left)


async def submit(agent, entrypoint, uri):
    """Return the job's id, or None if the package is gone."""
    body = {"entrypoint": entrypoint, "runtime_env": {"working_dir": uri}}
    reply = await agent.request("POST", "/api/jobs/", json=body)
    return None if "does not exist" in reply.text else reply.json()["submission_id"]


async def upload_and_submit(uploader, runner, content, entrypoint):
    """A busy machine can take longer than our short expiry between the two."""

    async def attempt():
        return await submit(runner, entrypoint, await upload(uploader, content))

    return await eventually(attempt)


async def submit_on_a_check_alone(agent, text):
    """Return the URI and the job's id, or None if the machine was too slow to keep the times."""
    began = time.monotonic()
    uri = await upload(agent, {"a": text})
    expires = time.monotonic() + EXPIRY
    await asyncio.sleep(EXPIRY * 0.7)
    checked = time.monotonic()
    if not await exists(agent, uri):
        assert time.monotonic() > began + EXPIRY
        return None
    await asyncio.sleep(expires + 0.2 - time.monotonic())
    if id := await submit(agent, "cat a", uri):
        return uri, id
    assert time.monotonic() > checked + EXPIRY
    return None


async def test_a_check_just_before_expiry_carries_a_job_through_a_long_wait(stores, tmp_path):
    async def check(name, start):
        agent = await start()
        await agent.submit(until_exists(tmp_path / name))
        uri, id = await eventually(lambda: submit_on_a_check_alone(agent, name))

        await asyncio.sleep(10)
        [package] = await eventually(lambda: agent.get("/remora/v1/packages"))
        assert (package["uri"], package["jobs"]) == (uri, [id])

        async def in_the_snapshot():
            return (await agent.get("/remora/v1/snapshot"))["packages"] == [package]

        await eventually(in_the_snapshot)
        (tmp_path / name).touch()

        await agent.wait_until(id, "SUCCEEDED")
        assert await agent.logs(id) == name
        await until_nothing_is_left(agent)
        assert not await exists(agent, uri)

    await on_each(stores, check)


async def test_a_package_crosses_nodes_and_is_put_back_when_it_was_lost(stores, tmp_path):
    async def check(name, start):
        first, second = await asyncio.gather(start(), start(node="second"))
        await second.submit(until_exists(tmp_path / name))
        content = zip_of({"a": name})
        uri = f"gcs://{package_name(content)}"
        id = await upload_and_submit(first, second, content, "cat a")

        await second.kill()
        await until_nothing_is_left(first)
        await second.start()

        another = await eventually(lambda: submit(first, "cat a", uri))
        await first.wait_until(another, "SUCCEEDED")
        assert await first.logs(another) == name
        (tmp_path / name).touch()
        await second.wait_until(id, "SUCCEEDED")
        await until_nothing_is_left(second)

    await on_each(stores, check, ("redis", "gcs"))


class Story:
    """Random steps, with just enough of a model to know what must hold after each."""

    def __init__(self, agent, rng, directory):
        self.agent, self.rng, self.directory = agent, rng, directory
        self.contents = [zip_of({"a": str(number)}) for number in range(3)]
        self.uris = [f"gcs://{package_name(content)}" for content in self.contents]
        self.sure_until = [0.0] * 3
        self.waiting = {}
        self.released = {}

    async def upload(self, number):
        began = time.monotonic()
        await upload(self.agent, self.contents[number])
        self.sure_until[number] = began + EXPIRY

    async def check(self, number):
        began = time.monotonic()
        if await exists(self.agent, self.uris[number]):
            self.sure_until[number] = began + EXPIRY
        else:
            self.assert_unreferenced(number)

    async def submit(self, number):
        gate = self.directory / f"gate-{self.rng.getrandbits(64)}"
        entrypoint = f"{until_exists(gate)}; cat a"
        if not (id := await submit(self.agent, entrypoint, self.uris[number])):
            self.assert_unreferenced(number)
            id = await upload_and_submit(self.agent, self.agent, self.contents[number], entrypoint)
        self.waiting[id] = number, gate

    async def stop(self, _):
        with contextlib.suppress(IndexError):
            id = self.rng.choice(list(self.waiting))
            del self.waiting[id]
            assert await self.agent.stop(id)

    async def finish(self, _):
        with contextlib.suppress(IndexError):
            id = self.rng.choice(list(self.waiting))
            self.released[id], gate = self.waiting.pop(id)
            gate.touch()

    async def expire(self, _):
        await asyncio.sleep(EXPIRY * 1.1)
        held = {self.uris[number] for number, _ in self.waiting.values()}

        async def all_there():
            return held <= set(await stored(self.agent))

        await eventually(all_there)

    async def prune(self, _):
        assert (await self.agent.request("POST", "/remora/v1/cache/prune")).status == 200

    async def restart(self, _):
        await self.agent.kill()
        await self.agent.start()

    def assert_unreferenced(self, number):
        assert time.monotonic() > self.sure_until[number]
        assert number not in [held for held, _ in self.waiting.values()]


async def test_no_job_loses_its_package_and_no_package_stays(stores, tmp_path):
    steps = ["upload", "check"] * 6 + ["submit"] * 10 + ["stop", "finish", "prune"] * 4
    steps += ["expire", "restart"] * 3

    async def check(name, start):
        story = Story(await start(), random.Random(f"{SEED} {name}"), tmp_path)
        for step in story.rng.sample(steps, len(steps)):
            await getattr(story, step)(story.rng.randrange(3))
        while story.waiting:
            await story.finish(None)

        assert story.released
        for id, number in story.released.items():
            await story.agent.wait_until(id, "SUCCEEDED")
            assert await story.agent.logs(id) == str(number)
        await until_nothing_is_left(story.agent)

    await on_each(stores, check)
