"""The `jobs` section: every agent's submissions, those of Ray's own dashboard, and drivers."""

import asyncio
from collections import defaultdict

import msgspec
from msgspec.structs import asdict, replace

from remora.api import (
    Agent,
    Driver,
    Partial,
    RayDriver,
    SnapshotJobs,
    Submission,
    redact_runtime_env,
)
from remora.api.provisional import JOB_UID_KEY
from remora_plugins.snapshot import submissions
from remora_plugins.snapshot.agents import Agents
from remora_plugins.snapshot.partial import PartialBuilder
from remora_plugins.snapshot.submissions import Shortlist


async def collect_jobs(agent: Agent) -> Partial:
    parts, agents = PartialBuilder(agent), agent.require(Agents)
    drivers, local, peers, dashboard = await asyncio.gather(
        _drivers(parts),
        parts.latest("local", agents.own_jobs),
        parts.latest("peers", agents.other_jobs),
        parts.from_ray("dashboard", lambda home: submissions.of_dashboard(agent, home)),
    )
    everything = Shortlist(agent)
    for shortlist in filter(None, (local, peers, dashboard)):
        everything.absorb(shortlist)
        parts.stale |= shortlist.silent
    return parts.around(
        SnapshotJobs(
            counts=dict(everything.counts),
            submissions=_linked(everything.ranked(), drivers),
            drivers=[_view_of_driver(driver) for driver in drivers],
        )
    )


async def _drivers(parts: PartialBuilder) -> list[RayDriver]:
    listed = await parts.from_ray("drivers", lambda home: home.drivers()) or []
    drivers = (driver for driver in listed if not driver.internal)
    return sorted(drivers, key=lambda d: (d.alive, d.start_time, d.id), reverse=True)


def _linked(submissions: list[Submission], drivers: list[RayDriver]) -> list[Submission]:
    """Add the drivers that Ray knows of to those in the records, which a new head forgets."""
    started: dict[str | None, set[str]] = defaultdict(set)
    for driver in drivers:
        parent = driver.metadata.get(JOB_UID_KEY) or driver.metadata.get("job_submission_id")
        started[parent].add(driver.id)
    return [
        replace(job, driver_ids=tuple(sorted(ids.union(job.driver_ids))))
        if (ids := started.get(job.uid or job.id))
        else job
        for job in submissions
    ]


def _view_of_driver(driver: RayDriver) -> Driver:
    fields = asdict(driver) | {
        "submission_id": driver.metadata.get("job_submission_id"),
        "end_time": driver.end_time or None,
        "runtime_env": redact_runtime_env(driver.runtime_env),
    }
    return msgspec.convert(fields, Driver)
