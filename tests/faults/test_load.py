"""Many jobs and many followers, at the sizes that the manual promises."""

import asyncio
import contextlib
import hashlib

import aiohttp
import psutil

from remora.testing import eventually
from support.jobs import follow
from support.processes import processes_with, until_exists

FEW_FILES = ["prlimit", "--nofile=256:256"]


async def keep_connections_alive(agent):
    await agent.session.close()
    agent.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=8))


async def in_parallel(work, items):
    remaining = iter(items)

    async def worker():
        for item in remaining:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(8)))


async def test_5000_jobs_leave_memory_and_descriptors_level(start_agent):
    agent = await start_agent(prefix=FEW_FILES)
    await keep_connections_alive(agent)
    process = psutil.Process(agent.pid)

    async def run(number):
        id = await agent.submit(f"echo {number}")
        assert (await agent.get(f"/remora/v1/jobs/{id}?wait=120"))["status"] == "SUCCEEDED"

    async def footprint_after(count):
        await in_parallel(run, range(count))
        await eventually(lambda: not any((agent.state_dir / "work").iterdir()))
        return process.memory_info().rss, process.num_fds()

    memory, descriptors = await footprint_after(1000)
    later_memory, later_descriptors = await footprint_after(4000)

    assert later_memory - memory < 3 * 2**20
    assert later_descriptors <= descriptors + 2


async def test_1000_jobs_run_at_once_and_are_all_adopted_and_stopped(start_agent, tmp_path):
    agent = await start_agent(prefix=FEW_FILES, env={"CROWD": str(tmp_path)})
    await keep_connections_alive(agent)

    async def count_is(status, expected):
        return sum(job["status"] == status for job in await agent.get("/api/jobs/")) == expected

    await in_parallel(lambda _: agent.submit("exec sleep 999"), range(1000))
    await eventually(lambda: count_is("RUNNING", 1000), 200)
    await agent.kill()
    await agent.start()
    assert await count_is("RUNNING", 1000)

    await agent.request("PUT", "/remora/v1/drain?stop=true")

    await eventually(lambda: count_is("STOPPED", 1000), 200)
    assert [process.pid for process in processes_with("CROWD", str(tmp_path))] == [agent.pid]


async def test_500_followers_of_which_100_never_read(agent, tmp_path):
    lines = 300_000
    expected = hashlib.sha256(b"".join(b"%d\n" % n for n in range(1, lines + 1))).digest()
    id = await agent.submit(f"{until_exists(tmp_path / 'go')}; seq {lines}")
    process = psutil.Process(agent.pid)
    descriptors = process.num_fds()

    async def digest(socket):
        seen = hashlib.sha256()
        async for message in socket:
            seen.update(message.data.encode())
        return seen.digest(), socket.close_code

    async with contextlib.AsyncExitStack() as stack:
        sockets = [await stack.enter_async_context(follow(agent, id)) for _ in range(500)]
        (tmp_path / "go").touch()
        results = await asyncio.gather(*map(digest, sockets[100:]))

    assert set(results) == {(expected, 1000)}
    await eventually(lambda: process.num_fds() <= descriptors + 5)
