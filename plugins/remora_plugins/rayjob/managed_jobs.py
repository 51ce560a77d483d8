"""The jobs of one RayJob. One that asks for resources may have moved to another agent."""

import contextlib

import msgspec
from msgspec.structs import replace

from remora.api import (
    Agent,
    BadRequest,
    Cluster,
    Hold,
    Job,
    JobRequest,
    Jobs,
    NotFound,
    Unavailable,
    now_ms,
)
from remora_plugins.rayjob.records import Record

MOVED_JOB = "moved-job"
_RETRY_MS = 90 * 86400 * 1000
_DEADLINE_KEY = "remora/active-deadline-seconds"


class _MovedJob(msgspec.Struct):
    id: str
    uid: str
    owner: str
    manager: str
    give_up: int


class ManagedJobs:
    def __init__(self, agent: Agent, record: Record) -> None:
        self._agent = agent
        self._jobs = agent.require(Jobs)
        self._record = record

    async def submit(self, request: JobRequest, ray_address: str | None) -> None:
        work, deadline = self._record.manifest.work, self._record.deadline
        if deadline:
            # As the job's own policy, the deadline also holds while no agent runs.
            left = max(deadline - now_ms(), 1) / 1000
            if left < float(work.metadata.get(_DEADLINE_KEY, "inf")):
                request = replace(request, metadata=work.metadata | {_DEADLINE_KEY: f"{left:.3f}"})
        await self._jobs.submit(request, ray_address=ray_address, managed_by=self._record.manager)

    async def find(self, id: str) -> Job | None:
        job = self._jobs.get(id)
        if job is None and (id in self._record.job_ids or self._jobs.handed_over(id)):
            with contextlib.suppress(NotFound, BadRequest):
                job = await self._jobs.resolve(id)
        if (
            job
            and job.managed_by == self._record.manager
            and job.start_time >= self._record.created
        ):
            return job
        return None

    async def stop(self, job: Job) -> None:
        with contextlib.suppress(NotFound):
            await self._jobs.stop_any(job.id)

    async def delete(self, job: Job) -> None:
        if job.owner == self._agent.id:
            await self._jobs.delete(job.id, managed_by=self._record.manager)
            return
        # Its agent may be down, so the delete is a hold, which is released with the RayJob's.
        # For a dead agent it works at once, but the job comes back if that agent does.
        moved = _MovedJob(job.id, job.uid, job.owner, self._record.manager, now_ms() + _RETRY_MS)
        key = msgspec.json.encode(moved).decode()
        await self._agent.holds.take([Hold(self._agent.plugin, self._record.uid, MOVED_JOB, key)])
        with contextlib.suppress(NotFound, Unavailable):
            await self._jobs.delete_any(job.id, managed_by=self._record.manager)


async def delete_moved_job(agent: Agent, hold: Hold) -> None:
    """Raise, and so be called again, until the job's agent answers and no longer has it."""
    moved, jobs = msgspec.json.decode(hold.key, type=_MovedJob), agent.require(Jobs)
    try:
        if not await agent.require(Cluster).answers(moved.owner):
            raise Unavailable("The job's agent does not answer.")
    except Unavailable:
        if now_ms() < moved.give_up:
            raise
        return
    with contextlib.suppress(NotFound, BadRequest):
        if (await jobs.resolve(moved.id)).uid == moved.uid:
            await jobs.stop_any(moved.id)
            await jobs.delete_any(moved.id, managed_by=moved.manager)
