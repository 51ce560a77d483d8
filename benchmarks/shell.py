"""How long a person waits for a command.

`ray job list` against Ray's dashboard, and `remora job list` against an agent that has as many
finished jobs, each from exec to exit; the median of 7 runs after one to warm the caches.
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import STORES, Caller, Row, times_less
from support.ray import ray_bin, ray_variables


async def measure(bench):
    runs = bench.size(7, 1)
    ray = await bench.baseline()
    async with Caller(ray) as caller:
        jobs = len(await caller.call("GET", "/api/jobs/"))
    theirs = _time_list(ray_bin("full") / "ray", ray, ray_variables("full"), runs)
    for store in STORES:
        async with bench.agent_on(store) as agent, Caller(agent) as caller:
            for _ in range(jobs - 1):
                await caller.run("true")
            ours = _time_list(
                Path(sys.executable).with_name("remora"), agent, agent.environment(), runs
            )
        yield Row(
            f"`job list` from the shell ({store})",
            "s",
            ray=theirs,
            remora=ours,
            target=times_less(5),
        )


def _time_list(program, side, env, runs):
    command, times = [program, "job", "list", "--address", side.url], []
    for _ in range(runs + 1):
        started = time.perf_counter()
        listed = subprocess.run(command, env=env, capture_output=True, check=True).stdout
        times.append(time.perf_counter() - started)
        assert b"raysubmit_" in listed
    return median(times[1:])
