"""Whether the cluster is in use, as Ray tells it to those who shut idle clusters down."""

import time
from collections.abc import Mapping
from typing import Literal

import msgspec
from aiohttp import web

from remora.api import Agent, Jobs, JobStatus, Routes, SnapshotJobs, time_limit
from remora_plugins.snapshot.registry import Registry

_RECENT_EVENTS = 200

table = Routes()


class Activity(msgspec.Struct, kw_only=True):
    """Times are seconds since the epoch, as in Ray."""

    is_active: Literal["ACTIVE", "INACTIVE", "ERROR"]
    reason: str | None
    timestamp: float
    last_activity_at: float | None


class Activities(msgspec.Struct):
    driver: Activity


@table.get("/api/component_activities", reply=Activities)
@time_limit(None)
async def component_activities(agent: Agent, request: web.Request) -> Activities:
    """Whether any driver is alive or any job is unfinished, and when the last one ended."""
    jobs, problems = await agent.require(Registry).value("jobs", SnapshotJobs)
    jobs = jobs or SnapshotJobs(counts={}, submissions=[], drivers=[])
    drivers = sum(driver.alive for driver in jobs.drivers)
    unfinished = _unfinished(jobs.counts)
    if local := agent.find(Jobs):
        # A job that was handed to us while the list was being made may be in no part of it.
        unfinished = max(unfinished, _unfinished(local.counts()))
    ends = [*(j.end_time for j in jobs.submissions), *(d.end_time for d in jobs.drivers)]
    last_end = max(filter(None, [*ends, *_recent_ends(agent)]), default=None)
    activity = Activity(
        is_active="INACTIVE",
        reason=None,
        timestamp=time.time(),
        last_activity_at=last_end and last_end / 1000,
    )
    if drivers or unfinished:
        activity.is_active = "ACTIVE"
        activity.reason = f"Live drivers: {drivers}. Unfinished jobs: {unfinished}."
    elif problems:
        # Never INACTIVE on incomplete data: the caller might shut down a cluster in use.
        activity.is_active, activity.reason = "ERROR", " ".join(dict.fromkeys(problems))
    return Activities(activity)


def _unfinished(counts: Mapping[JobStatus, int]) -> int:
    return sum(count for status, count in counts.items() if not status.final)


def _recent_ends(agent: Agent) -> list[int]:
    """A job that was deleted as it ended is in no list, but still counts as activity."""
    jobs = agent.find(Jobs)
    events = jobs.events(max(jobs.sequence - _RECENT_EVENTS, 0), _RECENT_EVENTS) if jobs else None
    return [event.time for event in events or () if event.status.final and not event.deleted]
