"""Jobs with a working_dir and with pip, and what moving a large package costs the agent."""

import asyncio
import os
import random
import statistics
import time
import zipfile

import aiohttp
import psutil

from benchmarks.harness import Caller, Row, at_most, times_less
from support.packages import package_name, write_wheel, zip_of
from support.redis import Redis

MB = 10**6
# Both sides install from the given wheels alone, whatever the machine is set to.
OFFLINE = {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": "", "PIP_NO_INDEX": "1"}


async def measure(bench):
    baseline = await bench.baseline()
    async with bench.agent("--ray-python", str(baseline.ray.python)) as agent:
        for what, seconds, factor in (
            ("job with a cached 10 MB, 1,000-file working_dir, median", cached_working_dir, 10),
            ("first pip job with local wheels, median", first_pip_job, 2),
        ):
            ray, remora = await seconds(bench, baseline), await seconds(bench, agent)
            yield Row(what, "s", ray=ray, remora=remora, target=times_less(factor))
    bench.stop_baseline()

    size = bench.size(400, 20)
    package = bench.directory / "large.zip"
    with zipfile.ZipFile(package, "w") as archive:
        for number in range(size):
            archive.writestr(f"part{number}", os.urandom(MB))
    async with bench.agent() as agent:
        for row in await moving(package, f"{size} MB package, embedded", agent, agent):
            yield row
    with Redis() as redis:
        flags = ("--gcs-address", redis.address, "--node-name")
        async with bench.agent(*flags, "a") as first, bench.agent(*flags, "b") as second:
            for row in await moving(package, f"{size} MB package, Redis", first, second):
                yield row
    async with (
        bench.minimal_ray() as ray,
        bench.agent(ray=ray) as first,
        bench.agent(ray=ray, node="second") as second,
    ):
        for row in await moving(package, f"{size} MB package, GCS", first, second):
            yield row
    package.unlink()


async def put(side, name, content):
    url, headers = f"{side.url}/api/packages/gcs/{name}", {"Authorization": f"Bearer {side.token}"}
    async with aiohttp.request("PUT", url, data=content, headers=headers) as reply:
        assert reply.status == 200, await reply.text()
    return f"gcs://{name}"


async def job_seconds(side, entrypoint, runtime_env):
    async with Caller(side) as caller:
        started = time.perf_counter()
        await caller.run(entrypoint, runtime_env=runtime_env)
        return time.perf_counter() - started


async def cached_working_dir(bench, side):
    rng = random.Random(0)
    content = zip_of({f"dir{n % 20}/file{n}": rng.randbytes(10_000) for n in range(1000)})
    path = bench.directory / package_name(content)
    path.write_bytes(content)
    with path.open("rb") as file:
        env = {"working_dir": await put(side, path.name, file)}
    rounds = range(1 + bench.size(9, 1))
    _, *cached = [await job_seconds(side, "test -f dir0/file0", env) for _ in rounds]
    return statistics.median(cached)


async def first_pip_job(bench, side):
    times = []
    for number in range(bench.size(3, 1)):
        wheels = [write_wheel(bench.directory, f"tool{number}{each}") for each in "abc"]
        env = {"pip": {"packages": list(map(str, wheels))}, "env_vars": OFFLINE}
        times.append(await job_seconds(side, f"python -c 'import tool{number}a'", env))
    return statistics.median(times)


async def moving(package, what, receiver, runner):
    """Upload through one agent and run on the other, while polling a running job on each."""
    growths, delays = [], []

    async def watch(agent, id):
        process = psutil.Process(agent.pid)
        before = process.memory_info().rss
        async with Caller(agent) as caller:
            while True:
                started = time.perf_counter()
                await caller.call("GET", f"/api/jobs/{id}")
                delays.append(time.perf_counter() - started)
                growths.append(process.memory_info().rss - before)
                await asyncio.sleep(0.01)

    ids = {agent: await agent.submit("sleep 999") for agent in {receiver, runner}}
    async with asyncio.TaskGroup() as group:
        watchers = [group.create_task(watch(agent, id)) for agent, id in ids.items()]
        with package.open("rb") as file:
            uri = await put(receiver, package_name(what.encode()), file)
        await job_seconds(runner, "test -f part0", {"working_dir": uri})
        for watcher in watchers:
            watcher.cancel()
    return [
        Row(f"{what}: agent's growth", "B", remora=max(growths), target=at_most(30 * 2**20)),
        Row(f"{what}: slowest status call", "s", remora=max(delays), target=at_most(0.1)),
    ]
