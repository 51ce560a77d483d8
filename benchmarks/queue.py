"""Jobs that wait for resources, beside the last release.

- Throughput: 8 callers run `true` with one CPU reserved, on a minimal Ray 2.61 with two CPUs, and
  start none after 5 seconds. The release gets its own head, and both are warmed by one such job.
- Hand-off: 20 jobs wait behind one that holds all that they need. Each writes the clock as its
  first and only act. The figure is the median gap between two of those, so it includes the end of
  one job and the start of the next. "Of another shape" has them alternate between two amounts, so
  that none can use the last one's reservation. "On another node" has them wait on the head's agent
  for a worker's resource.
- Submit: the agent's CPU time for each of 300 submits, with 100 and then 10,000 jobs waiting for a
  CPU that one job holds. It is read once the agent is idle again, and the 300 are then stopped.
"""

import asyncio
import itertools
import json
import time
from statistics import median

import psutil

from benchmarks.harness import STORES, Caller, Peer, Row, at_most, times_more, within

ONE_CPU = {"entrypoint_num_cpus": 1}
TWO_CPUS = {"entrypoint_num_cpus": 2}
CAPACITY = "[resources]\nnum_cpus = 2"


async def measure(bench):
    bench.stop_baseline()
    jobs, rates, gaps = bench.size(20, 3), {}, {}
    for released in (True, False):
        for store in STORES:
            async with bench.agent_on(store, released=released, config=CAPACITY) as agent:
                gaps[store, released] = await _gap(bench, agent, [TWO_CPUS], jobs)
                if store == "GCS":
                    shapes = [{"entrypoint_num_cpus": 1.5}, TWO_CPUS]
                    gaps["GCS, of another shape", released] = await _gap(bench, agent, shapes, jobs)
                    rates[released] = await _rate(agent, bench.size(5, 1))
        gaps["GCS, on another node", released] = await _gap_elsewhere(bench, released, jobs)

    yield Row(
        "`true` jobs with 1 CPU reserved, 8 in flight (GCS)",
        "jobs/s",
        peer=Peer("release", rates[True]),
        remora=rates[False],
        target=times_more(20),
    )
    for case in (case for case, released in gaps if released):
        yield Row(
            f"from resources freed to the next start ({case})",
            "s",
            peer=Peer("release", gaps[case, True]),
            remora=gaps[case, False],
            target=at_most(0.05),
        )

    many = bench.size(10_000, 500)
    for store in STORES:
        async with bench.agent_on(store, config=CAPACITY) as agent:
            at_few, at_many = await _submit_costs(agent, (100, many), bench.size(300, 50))
        yield Row(
            f"the agent's CPU for a submit with {many:,} waiting, against 100 ({store})",
            "s",
            remora=at_many,
            target=within(1.5, of=at_few),
        )


async def _rate(agent, seconds):
    async def keep_running():
        count = 0
        async with Caller(agent) as caller:
            while time.perf_counter() - started < seconds:
                await caller.run("true", **ONE_CPU)
                count += 1
        return count

    started = time.perf_counter()
    counts = await asyncio.gather(*(keep_running() for _ in range(8)))
    return sum(counts) / (time.perf_counter() - started)


async def _gap(bench, agent, shapes, count):
    clock = bench.directory / "clock"
    clock.write_text("")
    async with Caller(agent) as caller:
        holder = await caller.submit("sleep 600", **shapes[-1])
        await caller.wait_until(holder, "RUNNING")
        fields = itertools.islice(itertools.cycle(shapes), count)
        ids = [await caller.submit(f"date +%s.%N >> {clock}", **each) for each in fields]
        await asyncio.sleep(1.5)  # They are now waiting, and no longer just arriving.
        await caller.call("POST", f"/api/jobs/{holder}/stop")
        for id in reversed(ids):
            await caller.wait_until(id)
    times = map(float, clock.read_text().split())
    return median(later - earlier for earlier, later in itertools.pairwise(times))


async def _gap_elsewhere(bench, released, count):
    async with bench.minimal_ray() as ray:
        await asyncio.to_thread(ray.add_node, "worker", f"--resources={json.dumps({'rare': 1})}")
        async with (
            bench.agent(ray=ray, released=released) as head,
            bench.agent(ray=ray, released=released, node="worker"),
        ):
            return await _gap(bench, head, [{"entrypoint_resources": {"rare": 1}}], count)


async def _submit_costs(agent, depths, count):
    process, costs, waiting = psutil.Process(agent.pid), [], 0

    async def submit(count):
        async with Caller(agent) as caller:
            return [await caller.submit("true", **ONE_CPU) for _ in range(count)]

    async def cpu_when_idle():
        while True:
            before = sum(process.cpu_times()[:2])
            await asyncio.sleep(0.5)
            if (now := sum(process.cpu_times()[:2])) - before < 0.025:
                return now

    async with Caller(agent) as caller:
        await caller.wait_until(await caller.submit("sleep 3600", **TWO_CPUS), "RUNNING")
    for depth in depths:
        await asyncio.gather(*(submit((depth - waiting) // 4) for _ in range(4)))
        waiting, before = depth, await cpu_when_idle()
        ids = await submit(count)
        costs.append((await cpu_when_idle() - before) / count)
        async with Caller(agent) as caller:
            for id in ids:
                await caller.call("POST", f"/api/jobs/{id}/stop")
    return costs
