"""Faults of the machine that an agent runs on."""

import asyncio
import os
import resource
from urllib.parse import urlsplit

from remora.testing import eventually
from soak.faults.trial import in_time
from soak.fleet import DESCRIPTOR_LIMIT, LOG_CAP
from soak.users import answer
from support.jobs import record

_CONNECTIONS = DESCRIPTOR_LIMIT + 76
_FLOOD_SECONDS = 7
_MOST_LOG_GROWTH = 64 * 1024


async def flood(trial):
    """More idle connections than the agent has descriptors touch no job, and fill no log."""
    agent, during, after = trial.agent, trial.gate("during"), trial.gate("after")
    retries = {"metadata": {"remora/backoff-limit": "2"}}
    runs = {}
    for number in range(4):
        runs[await trial.submit(f"ends-{number}", during.wait, **retries)] = 1
        runs[await trial.submit(f"lasts-{number}", f"{during.wait}; echo on; {after.wait}")] = 1
        # Its second attempt is due in the middle of the flood.
        fails_once = f"{during.wait}; [ $REMORA_JOB_ATTEMPT = 2 ]"
        runs[await trial.submit(f"retries-{number}", fails_once, **retries)] = 2
    for id in runs:
        await trial.expect(id, "RUNNING")
    log_size = len(agent.output)

    await _hold_idle_connections(agent, during.open)
    after.open()

    for id, expected in runs.items():
        await trial.expect(id, "SUCCEEDED")
        assert trial.runs(id) == expected, f"{id} ran {trial.runs(id)} times, not {expected}"
    growth = len(agent.output) - log_size
    assert growth < _MOST_LOG_GROWTH, f"the agent's log grew by {growth} characters"


async def _hold_idle_connections(agent, once_flooded):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    address, connections = urlsplit(agent.url), []
    try:
        for _ in range(_CONNECTIONS):
            opening = asyncio.open_connection(address.hostname, address.port)
            connections.append(asyncio.create_task(opening))
            # An agent may rightly stop accepting, so we wait only so as not to overrun its backlog.
            await asyncio.wait(connections[-1:], timeout=0.005)
        once_flooded()
        await asyncio.sleep(_FLOOD_SECONDS)
    finally:
        for connection in connections:
            connection.cancel()
        for opened in await asyncio.gather(*connections, return_exceptions=True):
            if not isinstance(opened, BaseException):
                opened[1].close()


async def truncated_log(trial):
    """After `truncate -s 0` of a log that is past its cap, later output is kept."""
    gate, before = trial.gate("truncated"), 8 * LOG_CAP
    # Within the cap, but enough that a shim which missed the truncation would free it.
    later = "".join(f"{number}\n" for number in range(1, 35_001))
    id = await trial.submit("job", f"yes | head -c {before}; {gate.wait}; seq 35000")
    await trial.expect(id, "RUNNING")
    log = trial.agent.state_dir / "logs" / f"{(await record(trial.agent, id))['uid']}.log"
    async with in_time("the log is not past its cap"):
        await eventually(lambda: log.stat().st_size == before)

    os.truncate(log, 0)
    gate.open()

    await trial.expect(id, "SUCCEEDED")
    kept = (await answer(trial.fleet.agents, "GET", f"/api/jobs/{id}/logs")).json()["logs"]
    assert kept.endswith(later), f"the log has {len(kept)} characters of the {len(later)} written"
