"""How long a job takes, and how many get through.

All sides are driven by `Caller` over Ray's own routes: one POST, then polls of the status until
it is SUCCEEDED. Remora syncs its journal to disk, as it always does. A shared machine's speed
drifts, so the sides take turns.

- Latency: `true`, one job at a time, in 7 turns of at least a second; the median of all jobs.
- Throughput: in each of 3 turns, 8 callers run one `true` after another and start none after 4
  seconds; all jobs, divided by the time until each turn's last has ended. The last release takes
  its turns too, on stores of its own.
- Tasks: a script that calls `ray.init()` and gets 100 remote tasks, on `ray[default]` and on a
  minimal head with an agent; the median of 3 turns after one to warm up. Ray's own start-up is most
  of it on both sides.
"""

import asyncio
import shlex
import time
from statistics import median

from benchmarks.harness import (
    ALL_STORES,
    STORES,
    Caller,
    Peer,
    Row,
    in_turns,
    times_less,
    times_more,
)

_TASKS = """
import ray
ray.init()
double = ray.remote(lambda n: 2 * n)
assert sum(ray.get([double.remote(n) for n in range(100)])) == 9900
"""


async def measure(bench):
    ray = await bench.baseline()
    async with bench.agent_on_each_store(ALL_STORES) as agents:
        sides = {"Ray": ray, **agents}

        turns = await in_turns(sides, bench.size(7, 1), lambda side: _run_for(side, "true", 1))
        latency = {name: median(t for times in turns[name] for t in times) for name in sides}
        for store in ALL_STORES:
            yield Row(
                f"submit to SUCCEEDED for `true`, median ({store})",
                "s",
                ray=latency["Ray"],
                remora=latency[store],
                target=times_less(120),
            )

        async with bench.agent_on_each_store(released=True) as released:
            sides |= {("release", store): agent for store, agent in released.items()}
            turns = await in_turns(sides, bench.size(3, 1), _eight_in_flight)
        rate = {name: _jobs_per_second(turns[name]) for name in sides}
        for store in ALL_STORES:
            yield Row(
                f"`true` jobs, 8 in flight ({store})",
                "jobs/s",
                ray=rate["Ray"],
                remora=rate[store],
                target=times_more(100),
            )
        for store in STORES:
            yield Row(
                f"`true` jobs, 8 in flight ({store})",
                "jobs/s",
                peer=Peer("release", rate["release", store]),
                remora=rate[store],
                target=times_more(1.4),
            )

        turns = await in_turns({"Ray": ray, "GCS": agents["GCS"]}, bench.size(4, 2), _with_tasks)
        theirs, ours = (median(times[1:]) for times in turns.values())
        yield Row("a job with `ray.init()` and 100 tasks", "s", ray=theirs, remora=ours)


async def _run_for(side, entrypoint, seconds):
    """Run one job after another, at least one, and return how long each took."""
    times = []
    async with Caller(side) as caller:
        while not times or sum(times) < seconds:
            started = time.perf_counter()
            await caller.run(entrypoint)
            times.append(time.perf_counter() - started)
    return times


async def _eight_in_flight(side):
    started = time.perf_counter()
    callers = await asyncio.gather(*(_run_for(side, "true", 4) for _ in range(8)))
    return sum(map(len, callers)), time.perf_counter() - started


def _jobs_per_second(turns):
    jobs, seconds = map(sum, zip(*turns, strict=True))
    return jobs / seconds


async def _with_tasks(side):
    [seconds] = await _run_for(side, shlex.join(["python", "-c", _TASKS]), 0)
    return seconds
