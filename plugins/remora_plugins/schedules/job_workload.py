"""The usual kind of work: one job for each time."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from remora.api import (
    Agent,
    BadRequest,
    Hold,
    Job,
    JobOutcome,
    JobRef,
    JobRequest,
    Jobs,
    NotFound,
    Statement,
    convert,
    redact_runtime_env,
)

KIND = "job"
SCHEDULE_KEY = "remora_schedule"
"""The metadata key that names a job's schedule."""


def template_of(name: str, job: JobRequest) -> Any:
    if job.submission_id or job.job_id:
        raise BadRequest("A schedule gives its jobs their ids, so its job cannot have one.")
    return msgspec.to_builtins(replace(job, metadata=(job.metadata or {}) | {SCHEDULE_KEY: name}))


class JobWorkload:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    async def check(self, template: Any, owner: str) -> Sequence[Hold]:
        return await self._agent.require(Jobs).dry_run(
            convert(template, JobRequest, "The job"), owner
        )

    def describe(self, template: Any) -> str:
        return str(template["entrypoint"])

    def redact(self, template: Any) -> Any:
        return template | {"runtime_env": redact_runtime_env(template.get("runtime_env"))}

    async def start(
        self, template: Any, name: str, along_with: Callable[[str], Sequence[Statement]]
    ) -> None:
        def with_handle(job: Job) -> Sequence[Statement]:
            return along_with(msgspec.json.encode(job.ref).decode())

        request = JobRequest(**template | {"submission_id": name})
        await self._agent.require(Jobs).submit(request, along_with=with_handle)

    async def wait(self, handle: str) -> JobOutcome:
        return await self._agent.require(Jobs).wait_any(msgspec.json.decode(handle, type=JobRef))

    async def stop(self, handle: str) -> None:
        jobs, job = self._agent.require(Jobs), msgspec.json.decode(handle, type=JobRef)
        with contextlib.suppress(NotFound, BadRequest):
            if (await jobs.resolve(job.id)).uid == job.uid:
                await jobs.stop_any(job.id)
