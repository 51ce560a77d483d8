"""The `jobs` section: every agent's submissions, those of Ray's own dashboard, and drivers."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from remora.api import (
    JOB_UID_KEY,
    Agent,
    Cluster,
    Driver,
    Job,
    JobQuery,
    Jobs,
    JobStatus,
    Partial,
    RayDriver,
    SnapshotJobs,
    Submission,
    redact_runtime_env,
)
from remora_plugins.snapshot.nodes import other_nodes
from remora_plugins.snapshot.parts import Parts
from remora_plugins.snapshot.ray import home_cluster
from remora_plugins.snapshot.settings import SnapshotSettings

_UNFINISHED = (JobStatus.PENDING, JobStatus.RUNNING)
_PAGE = 1000


class _Shortlist:
    """Keeps the submissions that come first, however many it is offered."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.counts = Counter(dict.fromkeys(JobStatus, 0))
        self._kept: dict[str, Submission] = {}

    def offer(self, submissions: Iterable[Submission]) -> None:
        for new in submissions:
            # A job that is being handed over has a record on two agents.
            old = self._kept.get(key := new.uid or new.id)
            if old is None or old.revision < new.revision:
                self._kept[key] = new
        if len(self._kept) > 2 * self.size:
            self._kept = {kept.uid or kept.id: kept for kept in self.ranked()}

    def ranked(self) -> list[Submission]:
        return sorted(self._kept.values(), key=_rank, reverse=True)[: self.size]


async def collect_jobs(agent: Agent) -> Partial:
    parts = Parts(agent)
    # One more than is shown, so that the list is seen to be cut.
    shortlist = _Shortlist(agent.settings(SnapshotSettings).max_items + 1)
    drivers, *_ = await asyncio.gather(
        _drivers(agent, parts),
        _add_local(agent, shortlist, parts),
        _add_peers(agent, shortlist, parts),
        _add_dashboard(agent, shortlist, parts),
        _note_silent_peers(agent, parts),
    )
    return parts.around(
        SnapshotJobs(
            counts=dict(shortlist.counts),
            submissions=_linked(shortlist.ranked(), drivers),
            drivers=[view_of_driver(driver) for driver in drivers],
        )
    )


async def _add_local(agent: Agent, shortlist: _Shortlist, parts: Parts) -> None:
    jobs = agent.find(Jobs)
    if jobs is None:
        async with parts.optional("local"):
            agent.require(Jobs)  # Fails with the reason.
        return
    shortlist.counts.update(jobs.counts())
    # The unfinished are asked for by name, because a long job may be older than all that fit.
    for statuses in (_UNFINISHED, ()):
        query = JobQuery(status=statuses, limit=min(_PAGE, shortlist.size))
        for _ in range(0, shortlist.size, query.limit):
            page = await jobs.local_page(query)
            shortlist.offer(map(_view_of_job, page))
            if len(page) < query.limit:
                break
            query = replace(query, cursor=query.cursor_after(page[-1]))


async def _add_peers(agent: Agent, shortlist: _Shortlist, parts: Parts) -> None:
    if agent.store.shared:
        async with (
            parts.optional("peers"),
            contextlib.aclosing(agent.require(Cluster).jobs()) as batches,
        ):
            async for batch in batches:
                shortlist.counts.update(job.status for job in batch)
                shortlist.offer(map(_view_of_job, batch))


async def _note_silent_peers(agent: Agent, parts: Parts) -> None:
    for node in await other_nodes(agent, parts, "peers"):
        if node.state == "unreachable":
            parts.stale[node.name] = f"The agent on {node.name} does not answer."


async def _add_dashboard(agent: Agent, shortlist: _Shortlist, parts: Parts) -> None:
    if home := home_cluster(agent):
        async with parts.optional("dashboard"):
            records = await home.dashboard_jobs()
            found = [job for id in records if (job := _view_of_record(id, records[id]))]
            shortlist.counts.update(job.status for job in found)
            shortlist.offer(found)


async def _drivers(agent: Agent, parts: Parts) -> list[RayDriver]:
    if home := home_cluster(agent):
        async with parts.optional("drivers"):
            drivers = (driver for driver in await home.drivers() if not driver.internal)
            return sorted(drivers, key=lambda d: (d.alive, d.start_time, d.id), reverse=True)
    return []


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


def _rank(job: Submission) -> tuple[bool, int, str]:
    return job.status in _UNFINISHED, job.start_time or 0, job.uid or job.id


def _view_of_job(job: Job) -> Submission:
    return Submission(
        id=job.id,
        uid=job.uid,
        revision=job.revision,
        node=job.node,
        status=job.status,
        entrypoint=job.entrypoint,
        message=job.message,
        error_type=job.error_type,
        exit_code=job.exit_code,
        start_time=job.start_time,
        end_time=job.end_time,
        attempt=job.attempt,
        managed_by=job.managed_by,
        metadata=job.metadata,
        runtime_env=redact_runtime_env(job.runtime_env),
        driver_ids=tuple(driver.id for driver in job.drivers),
    )


def _view_of_record(id: str, record: dict[str, Any]) -> Submission | None:
    """Read a record of Ray's own dashboard, if we can."""
    try:
        runtime_env = msgspec.json.decode(record.get("runtime_env_json") or "null")
        known = {"id": id, "runtime_env": runtime_env, "exit_code": record.get("driver_exit_code")}
        job = msgspec.convert(known | record, Submission, strict=False)
    except msgspec.MsgspecError:
        return None
    return replace(job, runtime_env=redact_runtime_env(job.runtime_env))


def view_of_driver(driver: RayDriver) -> Driver:
    return Driver(
        id=driver.id,
        submission_id=driver.metadata.get("job_submission_id"),
        alive=driver.alive,
        entrypoint=driver.entrypoint,
        namespace=driver.namespace,
        node_ip=driver.node_ip,
        pid=driver.pid,
        start_time=driver.start_time,
        end_time=driver.end_time or None,
        metadata=driver.metadata,
        runtime_env=redact_runtime_env(driver.runtime_env),
    )
