"""How long a person waits for a command.

`ray job list` against Ray's dashboard, and `remora job list` against an agent that has as many
finished jobs, each from exec to exit; the median of 7 turns after one to warm the caches.
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import STORES, Caller, Row, in_turns, times_less
from support.ray import ray_bin, ray_variables


async def measure(bench):
    ray = await bench.baseline()
    async with Caller(ray) as caller:
        jobs = len(await caller.call("GET", "/api/jobs/"))
    commands = {"Ray": (ray_bin("full") / "ray", ray.url, ray_variables("full"))}
    remora = Path(sys.executable).with_name("remora")
    async with bench.agent_on_each_store() as agents:
        for store, agent in agents.items():
            commands[store] = remora, agent.url, agent.environment()
            async with Caller(agent) as caller:
                for _ in range(jobs - 1):
                    await caller.run("true")
        turns = await in_turns(commands, bench.size(8, 2), _time_list)
    for store in STORES:
        yield Row(
            f"`job list` from the shell ({store})",
            "s",
            ray=median(turns["Ray"][1:]),
            remora=median(turns[store][1:]),
            target=times_less(5),
        )


async def _time_list(command):
    program, url, env = command
    started = time.perf_counter()
    listed = subprocess.check_output(
        [program, "job", "list", "--address", url], env=env, stderr=subprocess.DEVNULL
    )
    assert b"raysubmit_" in listed
    return time.perf_counter() - started
