"""`remora/resume`: starting in a copy of a finished job's directory."""

import msgspec

from remora.api import (
    Agent,
    BadRequest,
    Files,
    Job,
    JobFailure,
    JobPatch,
    JobRef,
    Jobs,
    Launch,
    NotFound,
    PolicyKey,
)
from remora.api.provisional import ARRAY_KEY

RESUME = PolicyKey("remora/resume", str, "a job's id")


class Source(msgspec.Struct, frozen=True):
    job: JobRef
    is_array: bool
    same_code: bool


async def look_up(agent: Agent, job: Job) -> Source:
    id = RESUME.of(job) or ""
    try:
        source = await agent.require(Jobs).resolve(id)
    except (NotFound, BadRequest) as error:
        raise BadRequest(f"The job cannot resume {id[:80]!r}. {error}") from None
    if problem := _why_not(source, job):
        raise BadRequest(f"The job cannot resume {source.id!r}, {problem}.")
    return Source(source.ref, source.array is not None, _working_dir(source) == _working_dir(job))


def _why_not(source: Job, job: Job) -> str | None:
    if not source.status.final:
        return f"which is still {source.status}"
    if source.files == "dropped":
        return "whose files were dropped to stay within keep_files_size"
    if not source.policy.keep_files:
        return "which ran with remora/keep-files=false"
    if source.array and ARRAY_KEY not in (job.metadata or {}):
        return "which is an array; name one of its elements"
    return None


async def fill_directory(agent: Agent, job: Job, launch: Launch) -> JobPatch | None:
    if launch.directory != agent.require(Jobs).directory(job):
        return None  # Jobs share that one, so it has what the earlier ones have left.
    source = msgspec.convert(job.annotations[agent.plugin], Source)
    index = job.element.index if source.is_array and job.element else None
    try:
        filled = await agent.require(Files).copy(
            source.job, launch.directory, launch.log, index=index
        )
    except (NotFound, OSError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) else error
        raise JobFailure(f"The job could not resume. {cause}") from error
    # Other code goes on top. The same code again would undo what the job has changed in it.
    return JobPatch(resumed=filled and source.same_code)


def _working_dir(job: Job) -> object:
    return (job.runtime_env or {}).get("working_dir")
