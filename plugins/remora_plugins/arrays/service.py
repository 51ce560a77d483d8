"""The `Arrays` service. What only a running array needs is imported on first use."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from msgspec.structs import replace

from remora.api import Agent, BadRequest, DuplicateId, Job, Jobs, JobStatus
from remora.api.provisional import (
    ARRAY_KEY,
    MAX_ID_CHARACTERS,
    ArrayProgress,
    ArrayRecord,
    Packages,
    element_id,
    split_element_id,
)
from remora_plugins.arrays.elements import needs_env_vars, new_element
from remora_plugins.arrays.spec import COUNT, Spec, format_indices, parse_spec
from remora_plugins.arrays.summary import DEADLINE_EXCEEDED, START_FAILURE
from remora_plugins.arrays.table import ElementTable, Row
from remora_plugins.arrays.window import window_size

if TYPE_CHECKING:
    from remora_plugins.arrays.run import ArrayRun

_STOPPED_UNMADE = "The job was stopped before its entrypoint started."


class ArrayService:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._runs: dict[str, ArrayRun] = {}
        self._changed = asyncio.Event()
        self._deleting: dict[str, asyncio.Event] = {}

    async def accept(self, job: Job) -> Job:
        spec = _spec_of(job)
        if len(element_id(job.id, spec.highest())) > MAX_ID_CHARACTERS:
            raise BadRequest(
                f"With _{spec.highest()} added for the array's last element, the submission_id "
                f"is longer than {MAX_ID_CHARACTERS} characters."
            )
        if similar := await self._agent.require(Jobs).ids_with_prefix(f"{job.id}_"):
            ours = (element_id(job.id, index) for index in spec)
            if taken := next(filter(set(similar).__contains__, ours), None):
                raise DuplicateId(taken)
        progress = ArrayProgress(total=len(spec), resources=job.resources)
        array = replace(job, array=progress, resources=None, message="No element has started yet.")
        if needs_env_vars(array):
            self._agent.require(Packages)
        return array

    async def run(self, record: ArrayRecord) -> None:
        from remora_plugins.arrays.run import ArrayRun

        array = record.job
        run = ArrayRun(self._agent, record, _spec_of(array), self._announce)
        self._runs[array.uid] = run
        try:
            await run.to_end()
        finally:
            del self._runs[array.uid]
            self._announce()

    def view(self, array: Job) -> Job:
        run = self._runs.get(array.uid)
        return run.view(array) if run else array

    def indices(self, array: Job) -> Spec:
        return _spec_of(array)

    def unmade(self, array: Job, index: int) -> Job | None:
        row = self._table(array.uid).get(index)
        if row.made if row else index not in _spec_of(array):
            return None
        element = new_element(array, index)
        if row is None and not array.status.final:
            return replace(element, message=f"The job waits for its turn in {array.id!r}.")
        end_time = array.end_time or array.start_time
        error_type: str | None
        if row and row.status is JobStatus.FAILED:
            message, error_type = row.cause or "", START_FAILURE
        elif row is None and array.error_type == DEADLINE_EXCEEDED:
            message, error_type = "Its array passed the deadline before its turn.", array.error_type
        elif row is None and not array.stop_requested:
            message, error_type = "Its array failed before its turn.", array.error_type
        else:
            message, error_type = _STOPPED_UNMADE, None
        status = JobStatus.FAILED if error_type else JobStatus.STOPPED
        return replace(
            element, status=status, message=message, error_type=error_type, end_time=end_time
        )

    def count_unmade(self, array: Job) -> int:
        run = self._runs.get(array.uid)
        return run.count_unmade() if run else 0

    def count_due(self, array: Job) -> int:
        if run := self._runs.get(array.uid):
            return run.count_due()
        spec = _spec_of(array)
        return min(window_size(self._agent, array, spec.limit), len(spec))

    async def without_successes(self, array: Job) -> dict[str, str]:
        spec, succeeded = _spec_of(array), await self._table(array.uid).succeeded()
        indices = format_indices(index for index in spec if index not in succeeded)
        if not indices:
            raise BadRequest(f"Every element of {array.id!r} has succeeded.")
        return {
            ARRAY_KEY: f"{indices}%{spec.limit}" if spec.limit else indices,
            # A script may take its share of the work by index and count.
            COUNT.name: str(COUNT.of(array) or len(spec)),
        }

    async def stop_unmade(self, array: Job, index: int) -> bool:
        row = Row(index, JobStatus.STOPPED, made=False)

        async def stop() -> bool:
            inserted = await self._table(array.uid).insert_if_absent(row)
            if inserted and (run := self._runs.get(array.uid)):
                run.note_stop(row)
            return inserted

        return await asyncio.shield(stop())

    async def wait_while_unmade(self, element: Job) -> None:
        jobs, parts = self._agent.require(Jobs), split_element_id(element.id)
        while (
            parts and not jobs.by_uid(element.uid) and (array := jobs.get(parts[0])) and array.array
        ):
            stand_in = self.unmade(array, parts[1])
            if stand_in is None or stand_in.status.final:
                return
            await self._changed.wait()

    async def wait_for_deletion(self, array: Job) -> None:
        if next(self._table(array.uid).pages(), None):
            await self._deleting.setdefault(array.uid, asyncio.Event()).wait()

    async def delete_elements(self, array_uid: str, array_id: str) -> None:
        from remora_plugins.arrays.deletion import delete_elements

        try:
            await delete_elements(self._agent, array_uid, array_id)
        finally:
            if tried := self._deleting.pop(array_uid, None):
                tried.set()

    def _announce(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _table(self, array_uid: str) -> ElementTable:
        return ElementTable(self._agent.journal, array_uid)


def _spec_of(array: Job) -> Spec:
    return parse_spec((array.metadata or {})[ARRAY_KEY])
