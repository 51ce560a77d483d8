"""Copying what a finished job or array has left: whole, or with a line for what is missing."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from msgspec.structs import replace

from remora.api import (
    Agent,
    BadRequest,
    Cluster,
    Job,
    JobQuery,
    JobRef,
    Jobs,
    JobStatus,
    NotFound,
    RemoraError,
    Unavailable,
    remove_tree,
)
from remora.api.provisional import Arrays, element_id, paced
from remora_plugins.job_files import transfer

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 15.0
_PROBLEMS_NAMED = 5
_BATCH = 200
_OF_A_DEAD_AGENT = "JOB_SUPERVISOR_ACTOR_DIED"


class Copy:
    def __init__(self, agent: Agent, log: Path, *, link: bool) -> None:
        self._agent = agent
        self._log = log
        self._link = link
        self._said: set[str] = set()
        self._problems: list[str] = []

    async def run(self, wanted: JobRef, index: int | None, target: Path) -> bool:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            self._problems.clear()
            await remove_tree(self._agent, target)
            try:
                has_files = await self._try(wanted, index, target)
                break
            except NotFound:
                await remove_tree(self._agent, target)
                raise
            except Unavailable as error:
                self._say(f"Waiting for the files of {wanted.id!r}. {error}")
                await asyncio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
        for problem in self._problems[:_PROBLEMS_NAMED]:
            self._say(problem)
        if (more := len(self._problems) - _PROBLEMS_NAMED) > 0:
            self._say(f"{more:,} more parts of {wanted.id!r} are left out.")
        return has_files

    async def _try(self, wanted: JobRef, index: int | None, target: Path) -> bool:
        job = await self._find(wanted)
        if index is not None:
            arrays = self._agent.find(Arrays)
            if arrays and job.array and index not in arrays.indices(job):
                target.mkdir()
                return False
            if (element := await self._element(job, index)) is None:
                raise _deleted(element_id(job.id, index))
            job = element
        await self._copy(job, target)
        return bool(job.files or job.array)

    async def _find(self, wanted: JobRef) -> Job:
        job = await self._ask_store(wanted.id)
        if not (job and job.uid == wanted.uid) and wanted.owner != self._agent.id:
            # A store that was replaced knows nothing of an agent that is down.
            job = await self._ask_owner(wanted)
        if job is None or job.uid != wanted.uid:
            raise _deleted(wanted.id)
        return job

    async def _element(self, array: Job, index: int) -> Job | None:
        """Return None if it was deleted, also if another job has its id by now."""
        job = await self._ask_store(element_id(array.id, index))
        return job if job and JobQuery.of_elements(array, 1).matches(job) else None

    async def _ask_store(self, id: str) -> Job | None:
        try:
            return await self._agent.require(Jobs).resolve(id)
        except (NotFound, BadRequest):
            return None

    async def _ask_owner(self, wanted: JobRef) -> Job | None:
        cluster = self._agent.require(Cluster)
        try:
            return await cluster.job_at(wanted.owner, wanted.id)
        except Unavailable:
            raise
        except RemoraError:  # It has no such job, or is dead.
            return None

    async def _copy(self, job: Job, target: Path) -> None:
        await self._check_current(job)
        if not job.policy.keep_files:
            raise NotFound(f"The files of {job.id!r} are gone, as remora/keep-files=false asks.")
        _check_not_dropped(job)
        if _ran_elsewhere(job):
            where = "in a shared directory" if job.directory else "on an agent of the first release"
            raise NotFound(f"Job {job.id!r} has kept no files, because it ran {where}.")
        target.mkdir()
        if job.array:
            await self._copy_elements(job, target)
        elif job.files:
            if job.owner == self._agent.id:
                self._problems += await transfer.copy_here(
                    self._agent, job, target, link=self._link
                )
            else:
                self._say(f"Copying files from {job.node!r}.")
                self._problems += await transfer.download(self._agent, job, target)
            # Files that were removed meanwhile would otherwise just be absent from the copy.
            _check_not_dropped(await self._find(job.ref))

    async def _check_current(self, job: Job) -> None:
        """For a silent agent's job we have the store's copy, which may be from before its end."""
        if not job.status.final:
            raise Unavailable(job.message)
        may_be_stale = job.array or job.error_type == _OF_A_DEAD_AGENT
        if may_be_stale and job.owner != self._agent.id:
            try:
                await self._agent.require(Cluster).node(job.owner)
            except Unavailable:
                raise
            except RemoraError as death:
                raise NotFound(f"The files of {job.id!r} cannot be fetched. {death}") from None

    async def _copy_elements(self, array: Job, target: Path) -> None:
        async for element in self._elements(array):
            own = target / element.id.rpartition("_")[2]
            try:
                await self._copy(element, own)
            except NotFound as error:
                await remove_tree(self._agent, own)
                self._problems.append(str(error))

    async def _elements(self, array: Job) -> AsyncIterator[Job]:
        """A store that was replaced lists none of a silent agent's, so ask for the rest by id."""
        assert array.array
        listed, deleted, unseen = set(), 0, array.array.succeeded
        async for element in _listed(self._agent, array):
            listed.add(int(element.id.rpartition("_")[2]))
            unseen -= element.status is JobStatus.SUCCEEDED
            yield element
        arrays = self._agent.find(Arrays)
        async for index in paced(arrays.indices(array) if arrays else ()):
            if index in listed:
                continue
            found = await self._element(array, index)
            if found is None:
                deleted, unseen = deleted + 1, unseen - 1
            elif found.has_started:
                unseen -= found.status is JobStatus.SUCCEEDED
                yield found
            elif unseen <= 0:
                break  # Elements are made in order, and 100,000 may follow that never were.
        if (lacking := deleted if arrays else unseen) > 0:
            self._say(f"At least {lacking:,} elements of {array.id!r} have been deleted.")

    def _say(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            with contextlib.suppress(OSError), self._log.open("a", errors="replace") as log:
                print(line, file=log)


def _deleted(id: str) -> NotFound:
    return NotFound(f"The files of {id!r} are gone, because that job has been deleted.")


def _ran_elsewhere(job: Job) -> bool:
    """Than in a directory of its own, which is named by its uid."""
    in_its_own = job.files or Path(job.directory or "").name.startswith(job.uid)
    return job.has_started and not in_its_own


def _check_not_dropped(job: Job) -> None:
    if job.files == "dropped":
        raise NotFound(f"The files of {job.id!r} were dropped to stay within keep_files_size.")


async def _listed(agent: Agent, array: Job) -> AsyncIterator[Job]:
    query = JobQuery.of_elements(array, _BATCH)
    while True:
        page = await agent.require(Jobs).page(query)
        if page.warning:
            raise Unavailable(page.warning)
        for element in page.jobs:
            yield element
        if page.next_cursor is None:
            return
        query = replace(query, cursor=page.next_cursor)
