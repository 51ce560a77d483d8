"""The record of one unfinished job, which its run and its callers change under one lock."""

import asyncio
from collections.abc import Callable, Sequence

from remora.api import Hold, Job, Unavailable
from remora_plugins.jobs.repository import Repository

Edit = Callable[[Job], Job]

_RETRY_SECONDS = 0.5


class LiveRecord:
    def __init__(self, repository: Repository, job: Job) -> None:
        self._repository = repository
        self._lock = asyncio.Lock()
        self._owner = job.owner
        self.job = job
        self.problem: str | None = None

    @property
    def closed(self) -> bool:
        return self.job.status.final or self.job.owner != self._owner

    async def change(self, edit: Edit, moved: Sequence[Hold] = ()) -> None:
        """Apply `edit` to the latest record, unless that is final or another agent's by now."""

        async def apply() -> None:
            async with self._lock:
                if not self.closed and (edited := edit(self.job)) != self.job:
                    self.job = await self._repository.transition(self.job, edited, moved=moved)

        # What is on disk and what is in memory must agree, even if the caller is cancelled.
        await asyncio.shield(apply())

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
