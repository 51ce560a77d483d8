"""What `Store` and `Blobs` promise, checked on every store through a plugin in a real agent."""

import asyncio
import filecmp
import os
import secrets

import psutil
import pytest

from remora.testing import eventually
from support.plugins import write_plugins
from support.ray import Ray
from support.redis import Redis

# Bytes travel as Latin-1 text, which can spell any of them.
REMOTE_CONTROL = """
from pathlib import Path

def as_text(value):
    if isinstance(value, dict):
        return {key: as_text(item) for key, item in value.items()}
    return value.decode("latin-1") if isinstance(value, bytes) else value

@table.post("/store/{method}")
async def call_store(agent, request):
    arguments = await request.json()
    if "value" in arguments:
        arguments["value"] = arguments["value"].encode("latin-1")
    return as_text(await getattr(agent.store, request.match_info["method"])(**arguments))

@table.post("/blobs/{method}")
async def call_blobs(agent, request):
    given = await request.json()
    arguments = {k: Path(v) if k in ("source", "target") else v for k, v in given.items()}
    return await getattr(agent.store.blobs, request.match_info["method"])(**arguments)
"""
LEAST_RIGHTS = "default on nopass ~remora:* +@all -@dangerous"
EVERY_BYTE = bytes(range(256)).decode("latin-1")


class Remote:
    def __init__(self, agent, part):
        self.agent, self._part = agent, part

    def __getattr__(self, method):
        async def call(**arguments):
            body = {k: str(v) if isinstance(v, os.PathLike) else v for k, v in arguments.items()}
            return (await self.agent.request("POST", f"/{self._part}/{method}", json=body)).json()

        return call


@pytest.fixture(scope="module", params=["embedded", "redis", "minimal", "old-minimal"])
def server(request):
    if request.param == "embedded":
        yield None
    elif request.param == "redis":
        with Redis("--user", *LEAST_RIGHTS.split()) as redis:
            yield redis
    else:
        with Ray(request.param) as ray:
            ray.start_head("--num-cpus=0")
            yield ray


@pytest.fixture
async def agent(server, start_agent, tmp_path):
    options = {
        "plugins": write_plugins(tmp_path, remote=REMOTE_CONTROL),
        "config": 'store_timeout = "20s"',
    }
    return await (server.start_agent(start_agent, **options) if server else start_agent(**options))


async def test_records_keep_their_bytes_and_are_found_by_key_and_prefix(agent):
    store = Remote(agent, "store")
    await store.ping()
    assert await store.get(key="t/missing") is None
    assert await store.get_many(keys=[]) == {}

    assert await store.put(key="t/a", value="first") is True
    assert await store.put(key="t/a", value=EVERY_BYTE) is False
    assert await store.put(key="t/a", value="ignored", overwrite=False) is False
    assert await store.get(key="t/a") == EVERY_BYTE

    awkward = ["t/a/b", "t/a*", "t/a%_", "t/[a]", "t/A", "t/ü 😀", "t/'\"\\", "t/@namespace_x:y"]
    for key in awkward:
        assert await store.put(key=key, value="", overwrite=False) is True
    assert await store.get(key="t/A") == ""
    assert sorted(await store.keys(prefix="t/")) == sorted(["t/a", *awkward])
    assert sorted(await store.keys(prefix="t/a")) == ["t/a", "t/a%_", "t/a*", "t/a/b"]
    for literal in awkward:
        assert await store.keys(prefix=literal) == [literal]
    found = await store.get_many(keys=["t/a", "t/missing", "t/ü 😀"])
    assert found == {"t/a": EVERY_BYTE, "t/ü 😀": ""}

    for _ in range(2):
        await store.delete(key="t/a")
    assert sorted(await store.keys(prefix="t/")) == sorted(awkward)
    assert await store.put(key="t/a", value="again") is True

    racing = (store.put(key="race", value=str(n), overwrite=False) for n in range(40))
    won = await asyncio.gather(*racing)
    assert won.count(True) == 1
    assert await store.get(key="race") == str(won.index(True))


async def test_blobs_come_back_whole_without_passing_through_our_memory(agent, tmp_path):
    blobs, source, target = Remote(agent, "blobs"), tmp_path / "source", tmp_path / "target"
    assert await blobs.fetch(name="missing.zip", target=target) is False
    assert await blobs.lease(name="missing.zip", ttl=5) is False
    assert not target.exists()
    before = psutil.Process(agent.pid).memory_info().rss

    for size in (0, 1000, 40 * 2**20 + 1):
        source.write_bytes(secrets.token_bytes(size))
        await blobs.put(name="whole.zip", source=source, ttl=200)
        assert await blobs.fetch(name="whole.zip", target=target) is True
        assert filecmp.cmp(source, target, shallow=False)

    assert (await blobs.names()).count("whole.zip") == 1
    with open(f"/proc/{agent.pid}/status") as status:
        [peak] = [int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM")]
    assert peak - before < 20 * 2**20


async def test_a_blob_lives_until_its_longest_lease_ends(agent, tmp_path):
    blobs, source = Remote(agent, "blobs"), tmp_path / "source"
    source.write_text("content")
    await blobs.put(name="extended.zip", source=source, ttl=2)
    assert await blobs.lease(name="extended.zip", ttl=200) is True
    await blobs.put(name="long.zip", source=source, ttl=200)
    assert await blobs.lease(name="long.zip", ttl=1) is True
    await blobs.put(name="long.zip", source=source, ttl=1)
    await blobs.put(name="short.zip", source=source, ttl=2)

    async def expired():
        return "short.zip" not in await blobs.names()

    await eventually(expired)
    assert {"extended.zip", "long.zip"} <= set(await blobs.names())
    assert await blobs.fetch(name="short.zip", target=tmp_path / "target") is False
    assert await blobs.lease(name="short.zip", ttl=5) is False
