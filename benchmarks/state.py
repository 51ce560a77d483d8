"""The state API, with 10,000 finished tasks on record.

One job runs the tasks on each side: `ray[default]`, and an agent beside a minimal head. Each
request is timed until its reply's last byte, in turns, and the figure is the median. While the
agent answers, a thread asks it for a job's status every 10 ms. Growth is the rise in its peak RSS
over all of these requests.
"""

import asyncio
import contextlib
import time
from functools import partial
from statistics import median

from benchmarks.harness import Caller, PeakGrowth, Row, at_most, in_turns, times_less
from remora.testing import eventually

_REQUESTS = {
    "list 100 of {} tasks": "tasks",
    "list {} tasks": "tasks?limit=10000",
    "list {} tasks in detail": "tasks?limit=10000&detail=1",
    "summarise {} tasks": "tasks/summarize",
    "summarise {} tasks by lineage": "tasks/summarize?summary_by=lineage",
    "the timeline of {} tasks": "tasks/timeline",
}


async def measure(bench):
    tasks, rounds = bench.size((10_000, 5), (200, 1))
    bench.stop_baseline()
    async with bench.agent_on("GCS") as agent:
        sides = {"ray": await bench.baseline(), "remora": agent}
        jobs = {name: await _run_tasks(side, tasks) for name, side in sides.items()}
        growth, delays = PeakGrowth(agent.pid), []

        async def sample(path, side):
            watching = _watching(agent, jobs["remora"], delays) if side is agent else None
            async with Caller(side) as caller, watching or contextlib.nullcontext():
                started = time.perf_counter()
                async for _ in caller.stream("GET", f"/api/v0/{path}"):
                    pass
                return time.perf_counter() - started

        for what, path in _REQUESTS.items():
            times = await in_turns(sides, rounds, partial(sample, path))
            ray, remora = median(times["ray"]), median(times["remora"])
            yield Row(what.format(f"{tasks:,}"), "s", ray=ray, remora=remora, target=times_less(2))
        yield Row("slowest status call meanwhile", "s", remora=max(delays), target=at_most(0.1))
        yield Row("agent's growth meanwhile", "B", remora=growth.bytes())
    bench.stop_baseline()


async def _run_tasks(side, count):
    script = f"import ray; f = ray.remote(lambda: 0); ray.get([f.remote() for _ in range({count})])"
    finished = "filter_keys=state&filter_predicates==&filter_values=FINISHED&limit=1"
    async with Caller(side) as caller:
        # The driver stays, because its last reports are lost when it exits.
        id = await caller.submit(f"python -c '{script}; import time; time.sleep(3600)'")

        async def reported():
            reply = await caller.call("GET", f"/api/v0/tasks?{finished}")
            return reply["data"]["result"]["total"] >= count

        await eventually(reported, timeout=300)
        await caller.call("POST", f"/api/jobs/{id}/stop")
    return id


@contextlib.asynccontextmanager
async def _watching(agent, id, delays):
    """In a thread with its own loop, so that reading a large reply here does not delay it."""
    done = False

    async def poll():
        async with Caller(agent) as caller:
            while not done:
                started = time.perf_counter()
                await caller.call("GET", f"/api/jobs/{id}")
                delays.append(time.perf_counter() - started)
                await asyncio.sleep(0.01)

    polling = asyncio.create_task(asyncio.to_thread(asyncio.run, poll()))
    try:
        yield
    finally:
        done = True
        await polling
