"""Following an element that was handed over, and passing on its array's stop."""

import asyncio
import contextlib
from collections.abc import Callable

from remora.api import Agent, Cluster, Job, JobRef, JobStatus, NotFound, RemoraError
from remora_plugins.arrays.table import Row

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 5.0


async def follow_moved(
    agent: Agent,
    row: Row,
    element: JobRef,
    stopping: asyncio.Event,
    note_status: Callable[[JobStatus], None],
) -> Row:
    """Return the row once the element has ended or moved on. An outage only delays that."""
    cluster = agent.require(Cluster)
    passing_on = agent.spawn(_pass_on_stop(cluster, element, stopping))
    try:
        async for seen in cluster.follow(element):
            note_status(seen.status)
    except NotFound as error:
        return row.failed(str(error))
    finally:
        passing_on.cancel()
    if isinstance(seen, Job):
        row = row._replace(moved_to=None if seen.owner == agent.id else seen.owner)
    return row.ended_as(seen) if seen.status.final else row


async def _pass_on_stop(cluster: Cluster, element: JobRef, stopping: asyncio.Event) -> None:
    await stopping.wait()
    pause = _FIRST_PAUSE_SECONDS
    while True:
        with contextlib.suppress(RemoraError):
            job = await cluster.find(element.id)
            if job and job.uid == element.uid:
                await cluster.stop(job)
                return
        await asyncio.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
