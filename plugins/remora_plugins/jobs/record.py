"""The record of one unfinished job, which its run and its callers change under one lock."""

import asyncio
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from remora.api import Agent, Hold, Job, Unavailable
from remora_plugins.jobs.repository import Repository

Edit = Callable[[Job], Job]

_RETRY_SECONDS = 0.5
_DEFER_SECONDS = 0.005
# An array keeps the agent busy, so that it sees a short element's exit later.
_DEFER_FOR_ELEMENTS_SECONDS = 0.05


def asked_to_stop(job: Job, failure: str | None) -> Job:
    """The first request decides whether the job will count as stopped or as failed."""
    return job if job.stop_requested else replace(job, stop_requested=True, stop_failure=failure)


class LiveRecord:
    def __init__(self, repository: Repository, job: Job) -> None:
        self._repository = repository
        self._lock = asyncio.Lock()
        self._owner = job.owner
        self.job = job
        self.problem: str | None = None
        self._deferred: Edit | None = None

    @property
    def latest(self) -> Job:
        """`job` is what the journal has. This also has the deferred edit."""
        return self._deferred(self.job) if self._deferred else self.job

    @property
    def closed(self) -> bool:
        return self.job.status.final or self.job.owner != self._owner

    async def change(self, edit: Edit, moved: Sequence[Hold] = ()) -> None:
        """Apply `edit` to the latest record, unless that is final or another agent's by now."""

        async def apply() -> None:
            async with self._lock:
                deferred, latest = self._deferred, self.latest
                if not self.closed and (edited := edit(latest)) != self.job:
                    # A status that is passed within this write still gets its event.
                    via = latest if deferred and latest.status is not edited.status else None
                    self.job = await self._repository.transition(
                        self.job, edited, via=via, moved=moved
                    )
                if deferred:
                    self._deferred = None

        # What is on disk and what is in memory must agree, even if the caller is cancelled.
        await asyncio.shield(apply())

    def defer(self, agent: Agent, edit: Edit) -> None:
        """Record an edit with the next change, or in a moment if none comes."""

        def write_if_still_due() -> None:
            if self._deferred is edit and self._lock.locked():  # That write will probably have it.
                loop.call_later(_DEFER_SECONDS, write_if_still_due)
            elif self._deferred is edit:
                agent.spawn(self.write_deferred())

        loop, self._deferred = asyncio.get_running_loop(), edit
        seconds = _DEFER_FOR_ELEMENTS_SECONDS if self.job.element else _DEFER_SECONDS
        loop.call_later(seconds, write_if_still_due)

    async def write_deferred(self) -> None:
        await self.change_with_retry(lambda job: job)

    async def change_with_retry(self, edit: Edit, moved: Sequence[Hold] = ()) -> None:
        """Record something that has happened already, retrying while the journal is unavailable."""
        try:
            while True:
                try:
                    return await self.change(edit, moved)
                except Unavailable as error:
                    self.problem = f"The job's new state cannot be recorded yet: {error}"
                    await asyncio.sleep(_RETRY_SECONDS)
        finally:
            self.problem = None
