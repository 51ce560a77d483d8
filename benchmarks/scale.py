"""Many agents on one Redis, with a long history.

Two agents with no jobs are measured first, then the whole fleet with its finished jobs. Traffic is
what Redis itself counts, so a put is four commands: MULTI, HSET, ZADD and EXEC. Each lookup asks
one agent for a job of another.
"""

import asyncio
import contextlib
import random
import statistics
import time

import psutil

from benchmarks.harness import Caller, Row, at_most, within
from remora.testing import eventually
from support.redis import Redis

_AGENT_BYTES = 100 * 2**20
_HEARTBEAT_SECONDS = 5


async def measure(bench):
    bench.stop_baseline()
    fitting = psutil.virtual_memory().available // _AGENT_BYTES
    size, history = min(bench.size(50, 4), max(fitting, 2)), bench.size(10_000, 100)
    async with contextlib.AsyncExitStack() as stack:
        redis = stack.enter_context(Redis())
        stats = stack.enter_context(redis.client())
        agents = []

        async def grow_to(count):
            for number in range(len(agents), count):
                flags = "--gcs-address", redis.address, "--node-name", f"node{number}"
                agents.append(await stack.enter_async_context(bench.agent(*flags)))

        await grow_to(2)
        small = await _figures(bench, stats, agents, await _run_jobs(agents[1], 10))
        await grow_to(size)
        ids = []
        for agent in agents[1:]:
            ids += await _run_jobs(agent, -(-history // (size - 1)))
        large = await _figures(bench, stats, agents, ids)

        scale = f"{size} agents, {len(ids):,} jobs"
        for (name, unit, slack), few in small.items():
            yield Row(f"{name}; 2 agents, 10 jobs", unit, remora=few)
            many = large[name, unit, slack]
            yield Row(f"{name}; {scale}", unit, remora=many, target=within(slack, few))

        async with Caller(agents[0]) as caller:
            for name, path in (
                ("List the agents", "/remora/v1/nodes"),
                ("A page of 100 jobs", "/remora/v1/jobs"),
                ("List every job", "/api/jobs/"),
            ):
                yield Row(f"{name}; {scale}", "s", remora=await _median(caller, [path] * 5))
        memory = stats.memory_usage("remora:1:values", 0) + stats.memory_usage("remora:1:keys", 0)
        yield Row(f"Records in Redis; {scale}", "B", remora=memory)

        records, started = stats.hlen("remora:1:values"), time.monotonic()
        stats.flushall()
        await eventually(lambda: stats.hlen("remora:1:values") >= records, 600)
        refill = time.monotonic() - started
        target = at_most(4 * _HEARTBEAT_SECONDS)
        yield Row(f"Refill an emptied store; {scale}", "s", remora=refill, target=target)


async def _run_jobs(agent, count):
    async with Caller(agent) as caller:
        return [await caller.run("true") for _ in range(count)]


async def _figures(bench, stats, agents, ids):
    """Return each figure under its name, its unit and how much it may grow."""
    await asyncio.sleep(2)  # The last jobs are published.
    seconds = bench.size(12, 1) * _HEARTBEAT_SECONDS
    before = _traffic(stats)
    await asyncio.sleep(seconds)
    idle = _traffic(stats)
    paths = [f"/api/jobs/{id}" for id in random.choices(ids, k=bench.size(500, 30))]
    async with Caller(agents[0]) as caller:
        lookup = await _median(caller, paths)
    reads = _traffic(stats)["reads"] - idle["reads"]

    def idle_rate(kind):
        return (idle[kind] - before[kind]) / len(agents) / seconds * 60

    return {
        ("An idle agent's store commands", "a minute", 1.2): idle_rate("commands"),
        ("An idle agent's store traffic", "bytes a minute", 1.2): idle_rate("bytes"),
        ("Store reads to look up a job", "", 1.2): reads / len(paths),
        ("Look up another agent's job", "s", 2): lookup,
    }


def _traffic(stats):
    info = stats.info("everything")
    calls = {k: v["calls"] for k, v in info.items() if k.startswith("cmdstat_") and "info" not in k}
    return {
        "commands": sum(calls.values()),
        "reads": sum(calls.get(f"cmdstat_{name}", 0) for name in ("hget", "hmget", "zrangebylex")),
        # What Redis sends is left out, because our own INFO would be most of it.
        "bytes": info["total_net_input_bytes"],
    }


async def _median(caller, paths):
    times = []
    for path in paths:
        started = time.perf_counter()
        async for _ in caller.stream("GET", path):
            pass
        times.append(time.perf_counter() - started)
    return statistics.median(times)
