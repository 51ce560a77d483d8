"""What an agent costs: to start, while idle, and for each running job.

- Start: from launching the process to its first answer. Ray's dashboard cannot start alone, so its
  figure is a whole `ray[default]` head. Beside it are a minimal head and then an agent, which
  gives the same service, and an agent alone; the agent's part is the median of 3 starts.
- Idle: each side is new and has run one job. Remora's agent is set against Ray's dashboard agent,
  which is one of the processes that it replaces, and is also shown with the processes that it
  keeps: the spawner and a spare shim. CPU is user and system time over the same 20 seconds for all.
- Per job: the PSS of all of a side's processes with 10 jobs running, less the same with none, less
  the `sleep` that each job is, divided by 10.
"""

import asyncio
import contextlib
import time
from statistics import median

import psutil

from benchmarks.harness import STORES, Caller, Row, at_most, time_restart, times_less
from remora.testing import eventually


async def measure(bench):
    jobs, idle_seconds = bench.size((10, 20), (2, 2))
    bench.stop_baseline()
    ray = await bench.baseline()
    started = time.perf_counter()
    async with bench.minimal_ray() as head, contextlib.AsyncExitStack() as stack:
        head_seconds = time.perf_counter() - started
        agents = {}
        for store, beside in zip(STORES, (None, head), strict=True):
            agent = agents[store] = await stack.enter_async_context(bench.agent(ray=beside))
            seconds = median([await time_restart(agent) for _ in range(bench.size(3, 1))])
            yield Row(
                f"start to first answer ({'minimal head, then agent' if beside else store})",
                "s",
                ray=ray.seconds_to_first_answer,
                remora=seconds + (head_seconds if beside else 0),
            )
            async with Caller(agent) as caller:
                await caller.run("true")

        async for row in _idle(ray, agents, idle_seconds):
            yield row

        ray_per_job = await _per_job(ray, jobs)
        for store, agent in agents.items():
            yield Row(
                f"added per running job, PSS ({store})",
                "B",
                ray=ray_per_job,
                remora=await _per_job(agent, jobs),
                target=at_most(2 * 2**20),
            )


async def _idle(ray, agents, seconds):
    theirs = [ray.dashboard_agent()]
    families = [_family(agent) for agent in agents.values()]
    ray_cpu, *cpus = await asyncio.gather(*(_cpu(group, seconds) for group in (theirs, *families)))
    ray_rss = _rss(theirs)
    for store, family, cpu in zip(agents, families, cpus, strict=True):
        alone = _rss(family[:1])
        yield Row(f"idle agent RSS ({store})", "B", ray=ray_rss, remora=alone, target=times_less(2))
        if store == "embedded":
            yield Row("idle agent RSS with no Ray", "B", remora=alone, target=at_most(50 * 2**20))
        yield Row(
            f"idle agent and its spawner, RSS ({store})", "B", ray=ray_rss, remora=_rss(family)
        )
        yield Row(
            f"idle CPU ({store})", "% of a core", ray=ray_cpu, remora=cpu, target=at_most(0.5)
        )


def _family(side):
    root = psutil.Process(side.pid)
    return [root, *root.children(recursive=True)]


def _rss(processes):
    return sum(process.memory_info().rss for process in processes)


async def _cpu(processes, seconds):
    def used():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    before = used()
    await asyncio.sleep(seconds)
    return (used() - before) / seconds * 100


def _census(side):
    """Return how many jobs sleep below a side, and the PSS of all its other processes."""
    sleeping = pss = 0
    for process in _family(side):
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.cmdline() == ["sleep", "9999"]:
                sleeping += 1
            else:
                pss += process.memory_full_info().pss
    return sleeping, pss


async def _per_job(side, jobs):
    _, before = _census(side)
    async with Caller(side) as caller:
        ids = [await caller.submit("exec sleep 9999") for _ in range(jobs)]
        for id in ids:
            await caller.wait_until(id, "RUNNING")
        await eventually(lambda: _census(side)[0] == jobs)
        _, during = _census(side)
        for id in ids:
            await caller.call("POST", f"/api/jobs/{id}/stop")
        for id in ids:
            await caller.wait_until(id, "STOPPED")
    return (during - before) / jobs
