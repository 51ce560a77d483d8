"""The jobs of one RayJob. One that asks for resources may have moved to another agent."""

import contextlib

from msgspec.structs import replace

from remora.api import Agent, BadRequest, Job, Jobs, NotFound, Unavailable, now_ms
from remora_plugins.rayjob.records import Record

_DEADLINE_KEY = "remora/active-deadline-seconds"


class ManagedJobs:
    def __init__(self, agent: Agent, record: Record) -> None:
        self._agent = agent
        self._jobs = agent.require(Jobs)
        self._record = record

    async def submit(self, id: str, ray_address: str | None) -> None:
        work, deadline = self._record.manifest.work, self._record.deadline
        request = replace(work.request(), submission_id=id)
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
        try:
            await self._jobs.delete_any(job.id, managed_by=self._record.manager)
        except NotFound:
            pass
        except Unavailable as error:
            if job.owner == self._agent.id:
                raise
            # That agent may never return, and a finished job is no reason to wait for it.
            self._agent.log.warning("Job %r is left behind. %s", job.id, error)
