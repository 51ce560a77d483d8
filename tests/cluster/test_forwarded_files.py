"""A file that another agent serves arrives as if the caller had asked that agent."""

import asyncio

import psutil
import pytest
from yarl import URL

from remora.testing import eventually
from support.fleet import start_fleet
from support.plugins import write_plugins

FILES = """
from pathlib import Path

@table.get("/files/{id}/{path:.*}")
@table.add("HEAD", "/files/{id}/{path:.*}")
@time_limit(None)
async def file(agent, request):
    job = await agent.require(Jobs).resolve(request.match_info["id"])
    if job.owner != agent.id:
        return await agent.require(Cluster).forward_job(request, job)
    headers = {
        "Content-Disposition": "attachment; filename*=UTF-8''%C3%A9",
        "Content-Security-Policy": "sandbox",
        "X-Content-Type-Options": "nosniff",
        "X-Asked-For": request.raw_path,
    }
    return web.FileResponse(Path(__file__).with_name("served"), headers=headers)
"""
LONG_AGO = "Mon, 01 Jan 2001 00:00:00 GMT"


@pytest.fixture
async def serving(redis, start_agent, tmp_path):
    """Gives the agent that has the file, another agent, and the file's path on both."""
    (tmp_path / "served").write_text("0123456789")
    plugins = write_plugins(tmp_path, files=FILES)
    # sendfile would read the disk on the event loop, and a slow read can cost the heartbeat.
    env = {"AIOHTTP_NOSENDFILE": "1"}
    owner, other = await start_fleet(redis, start_agent, "ab", plugins=plugins, env=env)
    return owner, other, f"/files/{await owner.submit('true')}/"


async def ask(agent, method, path, headers):
    url = URL(agent.url + path, encoded=True)
    async with (
        asyncio.timeout(30),
        agent.session.request(method, url, headers=agent.auth | headers) as reply,
    ):
        told = {name: value for name, value in reply.headers.items() if name != "Date"}
        return reply.status, told, await reply.read()


async def test_ranges_conditions_and_odd_paths_get_the_owners_own_answer(serving):
    owner, other, path = serving
    path += "a%2Fb/%2e%2e/../%25%20%ff%7E+;=//%C3%A9%3F?x=%2f+%26"
    _, whole, _ = await ask(owner, "GET", path, {})
    tag, changed = whole["Etag"], whole["Last-Modified"]
    assert (whole["X-Asked-For"], whole["Content-Length"]) == (path, "10")

    for headers, status in (
        ({}, 200),
        ({"Range": "bytes=2-4"}, 206),
        ({"Range": "bytes=20-"}, 416),
        ({"Range": "bytes=2-4", "If-Range": changed}, 206),
        ({"Range": "bytes=2-4", "If-Range": LONG_AGO}, 200),
        ({"If-Match": tag}, 200),
        ({"If-Match": '"other"'}, 412),
        ({"If-None-Match": tag}, 304),
        ({"If-Modified-Since": changed}, 304),
        ({"If-Unmodified-Since": LONG_AGO}, 412),
    ):
        for method in ("GET", "HEAD"):
            direct = await ask(owner, method, path, headers)
            assert direct[0] == status, (method, headers)
            assert await ask(other, method, path, headers) == direct, (method, headers)
    assert "Traceback" not in other.output


async def test_2_gb_pass_at_the_readers_pace_in_little_memory(serving, tmp_path):
    owner, other, path = serving
    await ask(other, "GET", path, {})
    with (tmp_path / "served").open("wb") as file:
        file.truncate(2**31)
    source, relay = psutil.Process(owner.pid), psutil.Process(other.pid)
    before, read_before, positions = relay.memory_info().rss, source.io_counters().read_chars, []

    def sending_has_stalled():
        positions.append((source.io_counters().read_chars - read_before) // 2**20)
        return len(positions) > 10 and positions[-1] == positions[-10]

    async with other.session.get(other.url + path, headers=other.auth) as reply:
        await eventually(sending_has_stalled)
        assert positions[-1] < 100
        size = peak = 0
        while size < reply.content_length:
            size += len(await reply.content.readexactly(2**24))
            peak = max(peak, relay.memory_info().rss)

    assert size == 2**31
    assert peak - before < 20 * 2**20
