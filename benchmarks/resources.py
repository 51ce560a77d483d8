"""What a reservation adds to a job.

`true` with `entrypoint_num_cpus=1`, from submit to SUCCEEDED; the median of 9 jobs, one at a time.
On a GCS the first job starts the bridge, and has a row of its own.
"""

import time
from statistics import median

from benchmarks.harness import STORES, Caller, Row


async def measure(bench):
    jobs = bench.size(9, 1)
    ray = median(await _times(await bench.baseline(), jobs))
    for store in STORES:
        async with bench.agent_on(store) as agent:
            first, *later = await _times(agent, 1 + jobs)
        yield Row(f"`true` with 1 CPU reserved ({store})", "s", ray=ray, remora=median(later))
        if store == "GCS":
            yield Row("the same, when the bridge must start", "s", ray=ray, remora=first)


async def _times(side, jobs):
    times = []
    async with Caller(side) as caller:
        for _ in range(jobs):
            started = time.perf_counter()
            await caller.run("true", entrypoint_num_cpus=1)
            times.append(time.perf_counter() - started)
    return times
