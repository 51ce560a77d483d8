"""The very jobs that a submission waits for. They are looked up once, and kept in its record."""

from typing import Self

import msgspec

from remora.api import Agent, BadRequest, Job, JobOutcome, JobRef, Jobs, NotFound
from remora_plugins.dependencies.keys import AFTER, AFTER_ANY, AFTER_FILES
from remora_plugins.dependencies.reasons import in_brief

_LONGEST_FILE_NAME = 255


class Predecessor(msgspec.Struct, frozen=True, omit_defaults=True):
    job: JobRef
    must_succeed: bool
    outcome: JobOutcome | None = None
    """If it had ended by the time of the submission."""


class Predecessors(msgspec.Struct, frozen=True):
    submission: str
    """The uid of the job that waits, or of its array."""
    jobs: list[Predecessor]

    @classmethod
    def of(cls, agent: Agent, job: Job) -> Self:
        return msgspec.convert(job.annotations[agent.plugin], cls)

    @classmethod
    async def look_up(cls, agent: Agent, job: Job) -> Self:
        found: dict[str, Predecessor] = {}
        for key in (AFTER, AFTER_ANY):
            for id in dict.fromkeys(key.of(job) or ()):
                try:
                    other = await agent.require(Jobs).resolve(id)
                except (NotFound, BadRequest) as error:
                    raise BadRequest(f"The job cannot wait for {id[:80]!r}. {error}") from None
                if len(other.id.encode()) > _LONGEST_FILE_NAME and AFTER_FILES.of(job) is not False:
                    problem = f"The id {id[:40]!r}... is too long to name a directory of its files"
                    raise BadRequest(f"{problem}; add --no-after-files.")
                outcome = in_brief(other.id, other) if other.status.final else None
                found.setdefault(other.uid, Predecessor(other.ref, key is AFTER, outcome))
        return cls(job.uid, list(found.values()))
