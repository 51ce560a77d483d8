"""How long a job takes, and how many get through.

Both sides are driven by `Caller` over Ray's own routes: one POST, then polls of the status until
it is SUCCEEDED. Remora syncs its journal to disk, as it always does.

- Latency: `true`, one job at a time, for 6 seconds and at least 5 jobs; the median.
- Throughput: 8 callers each run one `true` after another and start none after 6 seconds; the jobs,
  divided by the time until the last has ended.
- Tasks: a script that calls `ray.init()` and gets 100 remote tasks, on `ray[default]` and on a
  minimal head with an agent; the median of 3 after one run to warm up. Ray's own start-up is most
  of it on both sides.
"""

import asyncio
import shlex
import time
from statistics import median

from benchmarks.harness import STORES, Caller, Row, times_less, times_more

_TASKS = """
import ray
ray.init()
double = ray.remote(lambda n: 2 * n)
assert sum(ray.get([double.remote(n) for n in range(100)])) == 9900
"""


async def measure(bench):
    seconds, runs = bench.size(6, 1), bench.size(3, 1)
    ray = await bench.baseline()
    ray_latency = await _latency(ray, seconds, at_least=bench.size(5, 1))
    ray_tasks = await _with_tasks(ray, runs)
    ray_rate = await _throughput(ray, seconds)
    for store in STORES:
        async with bench.agent_on(store) as agent:
            if store == "GCS":
                ours = await _with_tasks(agent, runs)
                yield Row("a job with `ray.init()` and 100 tasks", "s", ray=ray_tasks, remora=ours)
            yield Row(
                f"submit to SUCCEEDED for `true`, median ({store})",
                "s",
                ray=ray_latency,
                remora=await _latency(agent, seconds, at_least=5),
                target=times_less(100),
            )
            yield Row(
                f"`true` jobs, 8 in flight ({store})",
                "jobs/s",
                ray=ray_rate,
                remora=await _throughput(agent, seconds),
                target=times_more(100),
            )


async def _run_for(side, entrypoint, seconds, at_least):
    """Run one job after another, and return how long each took."""
    times = []
    async with Caller(side) as caller:
        while sum(times) < seconds or len(times) < at_least:
            started = time.perf_counter()
            await caller.run(entrypoint)
            times.append(time.perf_counter() - started)
    return times


async def _latency(side, seconds, at_least):
    return median(await _run_for(side, "true", seconds, at_least))


async def _throughput(side, seconds):
    started = time.perf_counter()
    callers = await asyncio.gather(*(_run_for(side, "true", seconds, 1) for _ in range(8)))
    return sum(map(len, callers)) / (time.perf_counter() - started)


async def _with_tasks(side, runs):
    return median((await _run_for(side, shlex.join(["python", "-c", _TASKS]), 0, runs + 1))[1:])
