"""How soon and how fast a log reaches its reader, and what that costs the agent.

Both sides are read over Ray's own routes, the websocket by one aiohttp client without compression.

- Delay: once a follower is connected, a job prints the clock 30 times, 130 ms apart; the median
  of the follower's clock minus the printed one.
- Rate: a finished log of 30 MB in lines of 100 bytes is followed; its size, divided by the time
  from connecting to the last frame.
- Growth: a log of 300 MB is read once with `GET .../logs`; the rise of the kernel's high-water mark
  of RSS, in Remora's agent and in Ray's dashboard agent. Ray's head holds further copies, which
  are not counted.
"""

import re
import shlex
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import aiohttp

from benchmarks.harness import STORES, Caller, PeakGrowth, Row, at_most, times_less, times_more

_CLOCK = """
import os, sys, time
while not os.path.exists(sys.argv[1]):
    print("ready", flush=True)
    time.sleep(0.1)
for _ in range(int(sys.argv[2])):
    time.sleep(0.13)
    print(f"clock {time.monotonic()}", flush=True)
"""


async def measure(bench):
    lines, followed, served = bench.size((30, 30, 300), (3, 2, 10))
    ray = await bench.baseline()
    ray_delay = await _delay(ray, lines, bench.directory)
    ray_rate = await _rate(ray, followed)
    ray_growth = await _growth(ray, ray.dashboard_agent().pid, served)
    bench.stop_baseline()  # It keeps much of that memory, which would count against it later.
    for store in STORES:
        async with bench.agent_on(store) as agent:
            yield Row(
                f"write to follower, median ({store})",
                "s",
                ray=ray_delay,
                remora=await _delay(agent, lines, bench.directory),
                target=times_less(100),
            )
            yield Row(
                f"following a finished log ({store})",
                "MB/s",
                ray=ray_rate,
                remora=await _rate(agent, followed),
                target=times_more(30),
            )
            yield Row(
                f"agent's growth serving a {served} MB log ({store})",
                "B",
                ray=ray_growth,
                remora=await _growth(agent, agent.pid, served),
                target=at_most(20 * 2**20),
            )


async def _follow(side, id):
    url, token = f"{side.url}/api/jobs/{id}/logs/tail", {"Authorization": f"Bearer {side.token}"}
    async with aiohttp.ClientSession(headers=token) as session, session.ws_connect(url) as socket:
        async for frame in socket:
            yield time.monotonic(), frame.data


async def _delay(side, lines, directory):
    gate = Path(tempfile.mkdtemp(dir=directory), "gate")
    async with Caller(side) as caller:
        id = await caller.submit(shlex.join([sys.executable, "-c", _CLOCK, str(gate), str(lines)]))
    delays = []
    async for now, text in _follow(side, id):
        delays += [now - float(then) for then in re.findall(r"(?m)^clock ([\d.]+)", text)]
        if re.search(r"(?m)^ready", text):
            gate.touch()
    assert len(delays) == lines, delays
    return median(delays)


async def _job_with_log(side, megabytes):
    async with Caller(side) as caller:
        return await caller.run(f"yes {'x' * 99} | head -c {megabytes * 10**6}")


async def _rate(side, megabytes):
    id = await _job_with_log(side, megabytes)
    started = time.monotonic()
    frames = [(now, len(text)) async for now, text in _follow(side, id)]
    assert sum(size for _, size in frames) >= megabytes * 10**6
    return megabytes / (frames[-1][0] - started)


async def _growth(side, pid, megabytes):
    id = await _job_with_log(side, megabytes)
    growth = PeakGrowth(pid)
    async with Caller(side) as caller:
        size = sum([len(piece) async for piece in caller.stream("GET", f"/api/jobs/{id}/logs")])
    assert size >= megabytes * 10**6
    return growth.bytes()
