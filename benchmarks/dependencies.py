"""A chain of 1,000 `true`, each `--after` the one before, on one node.

All are submitted while the first is held back. A link is the time from the first job's end to the
last one's, by their records, divided by their number, so it includes running `true`. The agent's
CPU time is taken over 10 s in which all of them wait.
"""

import asyncio

import psutil

from benchmarks.harness import ALL_STORES, Row, at_most
from support.dependencies import submit_after
from support.jobs import record


async def measure(bench):
    bench.stop_baseline()
    links, seconds = bench.size(1000, 20), bench.size(10, 1)
    for store in ALL_STORES:
        async with bench.agent_on(store) as agent:
            gate = agent.directory / "gate"
            await agent.submit(f"mkfifo {gate}; cat {gate}", submission_id="link-0")
            for number in range(1, links + 1):
                await submit_after(agent, f"link-{number}", f"link-{number - 1}", "true")
            await asyncio.sleep(2)  # The store is still taking their records.
            before = _cpu_seconds(agent)
            await asyncio.sleep(seconds)
            waiting = (_cpu_seconds(agent) - before) / seconds

            gate.write_text("")
            last = await agent.get(f"/remora/v1/jobs/link-{links}", params={"wait": 200})
            assert last["status"] == "SUCCEEDED", last["message"]
            took = last["end_time"] - (await record(agent, "link-0"))["end_time"]
        name = f"a link in a chain of {links:,} ({store})"
        yield Row(name, "s", remora=took / links / 1000, target=at_most(0.02))
        name = f"CPU while {links:,} jobs wait ({store})"
        yield Row(name, "% of a core", remora=100 * waiting, target=at_most(0.5))


def _cpu_seconds(agent):
    return sum(psutil.Process(agent.pid).cpu_times()[:2])
