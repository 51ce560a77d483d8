"""An array of 1,000 `true`, beside HyperQueue, task-spooler and `xargs`.

Each figure is the median of 3 turns. Remora is timed from the exec of `remora job submit --array`
to its exit, with its default settings, and runs each command through `sh`. The others run `true`
directly, and get the better of two set-ups: a slot for each core, and 16 slots.

- HyperQueue: with its server, worker and client ready, from the submit to the last task's start.
  It has no journal.
- task-spooler: with its server ready, a shell loop of `tsp true`, until the last job has ended.
- `xargs -P` keeps nothing, and shows what starting the processes costs.
"""

import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.harness import ALL_STORES, Peer, Row, in_turns, times_more
from support.environments import python_of

_HYPERQUEUE_ARRAY = Path(__file__).with_name("harness") / "hyperqueue_array.py"


async def measure(bench):
    bench.stop_baseline()
    count = bench.size(1000, 50)
    peers = {"HyperQueue": _hyperqueue, "task-spooler": _task_spooler, "`xargs -P`": _xargs}
    slots = {len(os.sched_getaffinity(0)), 16}

    async def jobs_per_second(side):
        # Removed with the bench's directory, so that no side waits for another's clean-up.
        directory = Path(tempfile.mkdtemp(dir=bench.directory))
        return count / await asyncio.to_thread(side, count, directory)

    async with bench.agent_on_each_store(ALL_STORES) as agents:
        sides = {store: partial(_remora, agent) for store, agent in agents.items()}
        sides |= {(name, n): partial(run, n) for name, run in peers.items() for n in slots}
        turns = await in_turns(sides, bench.size(3, 1), jobs_per_second)

    best = {name: Peer(name, max(median(turns[name, n]) for n in slots)) for name in peers}
    rows = [(store, "HyperQueue", times_more(1)) for store in ALL_STORES]
    rows += [("embedded", name, None) for name in peers if name != "HyperQueue"]
    for store, name, target in rows:
        yield Row(
            f"an array of {count:,} `true`, from the shell ({store})",
            "jobs/s",
            peer=best[name],
            remora=median(turns[store]),
            target=target,
        )


def _remora(agent, count, directory):
    remora = Path(sys.executable).with_name("remora")
    command = [remora, "job", "submit", "--array", f"1-{count}", "--", "true"]
    return _time(command, directory, agent.environment() | {"REMORA_ADDRESS": agent.url})


def _hyperqueue(slots, count, directory):
    command = [python_of("hyperqueue"), _HYPERQUEUE_ARRAY, str(count), str(slots)]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return float(done.stdout.split()[-1])


def _task_spooler(slots, count, directory):
    env = os.environ | {"TS_SOCKET": str(directory / "socket"), "TMPDIR": str(directory)}
    with contextlib.ExitStack() as stack:
        _time(["tsp", "-S", str(slots)], directory, env)
        stack.callback(_time, ["tsp", "-K"], directory, env)
        loop = f"for _ in $(seq {count}); do tsp true; done; tsp -w"
        return _time(["sh", "-ec", loop], directory, env)


def _xargs(slots, count, directory):
    return _time(["sh", "-c", f"seq {count} | xargs -n 1 -P {slots} true"], directory, os.environ)


def _time(command, directory, env):
    with (directory / "output").open("w+") as output:
        started = time.perf_counter()
        code = subprocess.call(command, cwd=directory, env=env, stdout=output, stderr=output)
        seconds = time.perf_counter() - started
    assert code == 0, (directory / "output").read_text()
    return seconds
