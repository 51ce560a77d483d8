"""The directory in which a job finds the files of its predecessors."""

import asyncio
import contextlib
import weakref
from pathlib import Path

from remora.api import (
    Agent,
    Files,
    JobFailure,
    JobRef,
    NotFound,
    Unavailable,
    remove_tree,
)
from remora_plugins.dependencies.predecessors import Predecessors


class Inputs:
    """One directory for each submission. It has another name while it is made or removed."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._root = agent.state_dir / agent.plugin
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def gather(self, predecessors: Predecessors, log: Path) -> Path:
        directory, draft = self._paths(predecessors.submission)
        async with self._locks.setdefault(predecessors.submission, asyncio.Lock()):
            if directory.exists():
                return directory
            try:
                await remove_tree(self._agent, draft)
                draft.mkdir(parents=True)
                for each in predecessors.jobs:
                    await self._copy(each.job, draft / each.job.id, log)
                draft.rename(directory)
            except OSError as error:
                problem = f"The files that it waited for cannot be copied: {error.strerror}."
                raise JobFailure(f"The job could not start. {problem}") from error
        return directory

    async def remove_unless_held(self, submission: str) -> bool:
        directory, draft = self._paths(submission)
        async with self._locks.setdefault(submission, asyncio.Lock()):
            if self._agent.holds.held(plugin=self._agent.plugin, key=submission):
                return False
            with contextlib.suppress(FileNotFoundError):
                directory.rename(draft)
            await remove_tree(self._agent, draft)
        return True

    def _paths(self, submission: str) -> tuple[Path, Path]:
        return self._root / submission, self._root / f"{submission}.partial"

    async def _copy(self, job: JobRef, target: Path, log: Path) -> None:
        """Files that are gone for good do not keep the job from running."""
        try:
            await self._agent.require(Files).copy(job, target, log, link=True)
        except (NotFound, Unavailable) as error:  # The latter, if `job_files` is off.
            with log.open("a") as file:
                print(error, file=file)
