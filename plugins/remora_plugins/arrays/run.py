"""One unfinished array's life. Each place in its window is a task that takes one index at a time.

It starts from what is on disk, so a new array and one that a restart finds take the same path.
"""

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import Callable

from msgspec.structs import replace

from remora.api import (
    Agent,
    Job,
    JobRef,
    Jobs,
    JobStatus,
    NotFound,
    RemoraError,
    Unavailable,
    now_ms,
)
from remora.api.provisional import ArrayRecord, element_id, encodable, exhaustion, first_of
from remora_plugins.arrays import summary
from remora_plugins.arrays.elements import element_uid, new_element
from remora_plugins.arrays.moved import follow_moved
from remora_plugins.arrays.progress import Progress
from remora_plugins.arrays.spec import Spec
from remora_plugins.arrays.table import ElementTable, Row
from remora_plugins.arrays.window import window_size

_MOMENT_MS = 1000
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 15.0


class ArrayRun:
    def __init__(
        self, agent: Agent, record: ArrayRecord, spec: Spec, announce: Callable[[], None]
    ) -> None:
        """`announce` is called whenever an element has ceased to be unmade and pending."""
        array = record.job
        self._agent = agent
        self._jobs = agent.require(Jobs)
        self._record = record
        self._spec = spec
        self._announce = announce
        self._table = ElementTable(agent.journal, array.uid)
        self._progress = Progress(array, self._table, self._jobs.log_path(array))
        self._unmade = self._table.without_a_row(spec)
        self._size = window_size(agent, array, spec.limit)
        self._more_follow = self._progress.now().total > self._size
        self._followed: set[int] = set()
        self._here: set[int] = set()
        self._stopped_unmade: set[int] = set()
        self._waiting_for_room = asyncio.Lock()
        self._interrupt = asyncio.Event()
        self._obstacle: str | None = None
        self._held_by: str | None = None
        self._refusal: RemoraError | None = None
        seconds = array.policy.active_deadline_seconds
        self._deadline = float("inf") if seconds is None else array.start_time / 1000 + seconds
        # At once, before retention removes the tombstones that have expired while we were down.
        settled = (
            self._updated(row, self._jobs.by_uid(element_uid(array.uid, row.number)))
            for row in self._table.rows(JobStatus.PENDING)
        )
        self._recovered = [row for row in settled if not row.status.final]

    def view(self, array: Job) -> Job:
        progress = self._progress.now()
        note = self._held_by or (self._obstacle and f"The next element waits. {self._obstacle}")
        if not (note or progress.running):
            note = self._first_wait()
        if array.stop_requested:
            note = "The array is being stopped."
        message = f"{summary.describe(progress)} {note or ''}".rstrip()
        return replace(array, array=progress, message=message)

    def _first_wait(self) -> str | None:
        """Say what the first element waits for, once it has waited for a moment."""
        uid = element_uid(self._record.job.uid, min(self._here)) if self._here else None
        first = self._jobs.by_uid(uid) if uid else None
        made_at = first and first.element and first.element.made_at
        if first and first.status is JobStatus.PENDING and now_ms() - (made_at or 0) > _MOMENT_MS:
            return f"{first.id}: {first.message}"
        return None

    def count_unmade(self) -> int:
        progress = self._progress.now()
        return progress.total - progress.ended - len(self._followed) if self._goes_on() else 0

    def count_due(self) -> int:
        to_make = min(self.count_unmade(), self._size - len(self._followed))
        not_started = len(self._followed) - self._progress.now().running
        return to_make + not_started if to_make > 0 else 0

    def note_stop(self, row: Row) -> None:
        """Take in that an element was stopped before it was made."""
        self._progress.note(row)
        self._stopped_unmade.add(row.number)
        self._interrupt.set()
        self._announce()

    async def to_end(self) -> None:
        await first_of(self._work(), self._attend())
        await self._progress.save()
        if not self._progress.recount():
            return  # A run that was cut short has stored an element since. The next follows it.

        def concluded(array: Job) -> Job:
            return summary.concluded(
                array, self._spec, self._progress.now(), self._table, self._jobs, self._refusal
            )

        await self._record.change_with_retry(lambda array: array)  # A stop may be unwritten.
        # Before the record, because a follower of the log leaves once that is final.
        self._progress.say(concluded(self._record.job).message)
        await self._record.change_with_retry(concluded)

    async def _wait_for_plugins(self) -> None:
        def explain(waiting_for: str) -> None:
            self._held_by = encodable(str(waiting_for))

        passed = self._record.before_queue(explain)
        left = self._deadline - time.time() if math.isfinite(self._deadline) else None
        try:
            await first_of(passed, self._record.stopping.wait(), seconds=left)
        except RemoraError as error:
            if exhaustion(error):
                raise
            self._refusal = error
        self._held_by = None

    async def _work(self) -> None:
        if self._record.held_back and not self._recovered:
            await self._wait_for_plugins()
        # More than the window holds may be recovered: some ended elsewhere just before a crash.
        surplus = len(self._recovered) - self._size

        async def resume(row: Row) -> None:
            nonlocal surplus
            await self._follow(row)
            surplus -= 1
            if surplus < 0:
                await self._fill_one_place()

        async with asyncio.TaskGroup() as group:
            for row in self._recovered:
                group.create_task(resume(row))
            for _ in range(min(-surplus, self._progress.now().pending)):
                group.create_task(self._fill_one_place())

    async def _attend(self) -> None:
        """Do what goes on beside the elements. This never returns."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._progress.keep_saving())
            group.create_task(self._record_start())
            await self._record.stopping.wait()
            self._interrupt.set()
            for index in self._here:
                group.create_task(self._stop_here(index))

    async def _record_start(self) -> None:
        await self._progress.started.wait()
        await self._record.change_with_retry(
            lambda array: replace(array, status=JobStatus.RUNNING, message="The array is running.")
        )

    async def _fill_one_place(self) -> None:
        while self._goes_on() and (index := next(self._unmade, None)) is not None:
            if await self._make(index):
                self._announce()
                await self._follow(Row(index))

    def _goes_on(self) -> bool:
        called_off = self._refusal or self._record.stopping.is_set()
        return not called_off and time.time() < self._deadline

    async def _make(self, index: int) -> bool:
        """Return whether the element has a record."""
        if not self._waiting_for_room.locked():
            with contextlib.suppress(Unavailable):
                return await self._try_to_make(index)
        # One at a time, so that elements keep their order and free room wakes only one.
        async with self._waiting_for_room:
            try:
                return await self._make_when_possible(index)
            finally:
                self._obstacle = None

    async def _make_when_possible(self, index: int) -> bool:
        pause = _FIRST_PAUSE_SECONDS
        while self._goes_on():
            self._interrupt.clear()
            room = asyncio.ensure_future(self._record.more_room())
            try:
                return await self._try_to_make(index)
            except Unavailable as error:
                self._obstacle = str(error)
                seconds = min(pause, self._deadline - time.time())
                await first_of(room, self._interrupt.wait(), seconds=seconds)
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
            finally:
                room.cancel()
        return False

    async def _try_to_make(self, index: int) -> bool:
        if index in self._stopped_unmade:
            return False
        element = new_element(self._record.job, index, more_follow=self._more_follow)
        try:
            await self._record.add(element, self._table.insertion(Row(index)))
        except RemoraError as error:
            if row := self._table.get(index):  # It has been stopped meanwhile.
                return row.made
            if isinstance(error, Unavailable) or exhaustion(error):
                raise exhaustion(error) or error from None
            refused = Row(index, made=False).failed(f"The job could not start. {error}")
            if await self._table.insert_if_absent(refused):
                self._progress.note(refused)
                self._announce()
            return False
        return True

    async def _follow(self, row: Row) -> None:
        array, index = self._record.job, row.number
        id, uid = element_id(array.id, index), element_uid(array.uid, index)
        self._followed.add(index)
        while not row.status.final:
            if row.moved_to:
                moved, stopping = JobRef(id, uid, row.moved_to), self._record.stopping
                note_status = functools.partial(self._progress.note_status, index)
                row = await follow_moved(self._agent, row, moved, stopping, note_status)
                self._progress.note(row)
            else:
                row = self._updated(row, await self._wait_here(index, uid))
        self._followed.discard(index)

    async def _wait_here(self, index: int, uid: str) -> Job | None:
        """Return the element's record once it is final or another agent's."""
        latest = None

        def changed(job: Job) -> None:
            nonlocal latest
            latest = job
            self._progress.note_status(index, job.status)

        self._here.add(index)
        with self._record.watching(uid, changed):
            if self._record.stopping.is_set():
                await self._stop_here(index)
            await self._jobs.wait(uid)
        self._here.discard(index)
        return latest or self._jobs.by_uid(uid)

    def _updated(self, row: Row, job: Job | None) -> Row:
        """Bring a row up to date with this agent's record, tombstone or pointer."""
        latest = row
        if job is None:
            if not row.moved_to:
                latest = row.failed("Its record was removed before the array had read it.")
        elif job.owner != self._agent.id:
            latest = row._replace(moved_to=row.moved_to or job.owner)
        elif job.status.final:
            latest = row._replace(moved_to=None).ended_as(job)
        else:
            self._progress.note_status(row.number, job.status)
        if latest != row:
            self._progress.note(latest)
        return latest

    async def _stop_here(self, index: int) -> None:
        array = self._record.job
        uid = element_uid(array.uid, index)
        while (job := self._jobs.by_uid(uid)) and job.owner == array.owner and not job.status.final:
            try:
                await self._jobs.stop(job.id, failure=array.stop_failure)
                return
            except (Unavailable, NotFound):
                await asyncio.sleep(_FIRST_PAUSE_SECONDS)
