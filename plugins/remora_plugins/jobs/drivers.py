"""Tying jobs to the Ray drivers that they start."""

import asyncio
import contextlib
from collections.abc import Iterable

from msgspec.structs import replace

from remora.api import (
    Agent,
    DriverLink,
    Job,
    RayClusters,
    RayDriver,
    Unavailable,
    Usage,
)
from remora.api.provisional import JOB_UID_KEY

# These lookups only add detail to a record, so a slow GCS must not delay a job or a reply.
_TIMEOUT_SECONDS = 1.0
# Importing Ray takes several times this, so a quicker job has no driver and needs no GCS call.
_TOO_SOON_FOR_A_DRIVER_MS = 250
_TOO_LITTLE_CPU_FOR_A_DRIVER_SECONDS = 0.03


def with_drivers(job: Job, drivers: Iterable[RayDriver]) -> Job:
    """Add the job's own among `drivers`. Known ones stay, because a new head forgets them."""
    own = sorted((d for d in drivers if d.metadata.get(JOB_UID_KEY) == job.uid), key=lambda d: d.id)
    links = [DriverLink(id=d.id, session=d.session, node_ip=d.node_ip, pid=d.pid) for d in own]
    if not links:
        return job
    known = tuple(dict.fromkeys([*job.drivers, *links]))
    return replace(job, drivers=known, ray_session=known[-1].session)


def too_short_for_a_driver(job: Job, until: int, usage: Usage | None = None) -> bool:
    """Whether the current attempt has had too little time, and CPU if known, to start one."""
    started = job.attempts[-1].start_time if job.attempts else None
    return (
        started is not None
        and until - started < _TOO_SOON_FOR_A_DRIVER_MS
        and (usage is None or usage.cpu_seconds < _TOO_LITTLE_CPU_FOR_A_DRIVER_SECONDS)
    )


async def find_drivers(agent: Agent, job: Job) -> list[RayDriver] | None:
    """Return the drivers that may be this job's, or None if its cluster does not answer."""
    if job.ray_address is None:
        return []
    with contextlib.suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return await agent.require(RayClusters).at(job.ray_address).drivers(job.id)
    return None


async def find_session_and_node(agent: Agent, job: Job) -> tuple[str | None, str | None]:
    """Return the session and the node that the job runs in, as far as its cluster tells."""
    if job.ray_address is None:
        return None, None
    with contextlib.suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            cluster = agent.require(RayClusters).at(job.ray_address)
            node = await cluster.local_node()
            identity = cluster.last_identity or await cluster.identity()
            return identity.session, node.id if node else None
    return None, None
