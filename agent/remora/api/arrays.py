"""Job arrays: the jobs plugin keeps an array's record, and the `Arrays` service does its work."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from remora.api.cluster import JobRecord
from remora.api.journal import Hold, Statement
from remora.model.jobs import Job

if TYPE_CHECKING:
    import asyncio


def elements_hold(array: Job) -> Hold:
    """Stands for the elements of an array that is being deleted. Releasing it deletes them."""
    return Hold("arrays", f"{array.uid}-elements", "elements", f"{array.uid} {array.id}")


class ArrayRecord(JobRecord, Protocol):
    """An unfinished array of this agent's, and the means to add its elements."""

    @property
    def stopping(self) -> asyncio.Event:
        """Set once a stop of the array is on disk, or waits for room there."""

    @property
    def held_back(self) -> bool:
        """Whether the array has yet to pass `before_queue`."""

    async def before_queue(self, explain: Callable[[str], None]) -> None:
        """Return once no plugin holds the array back. A `RemoraError` fails the array."""

    async def add(self, element: Job, along_with: Statement) -> None:
        """Store and start a job, in one transaction with a statement. Raises as a submit does."""

    async def more_room(self) -> None:
        """Return when a job has left this node, or a drain has been undone."""

    def watching(self, uid: str, changed: Callable[[Job], None]) -> AbstractContextManager[None]:
        """During the block, call `changed` with each record that is stored for a job."""


class Arrays(Protocol):
    """An element is "unmade" while it has never had a record, as beyond its array's window."""

    async def accept(self, job: Job) -> Job:
        """Return the first record of an array, or refuse it."""

    async def run(self, record: ArrayRecord) -> None:
        """Make and follow the elements. Call it again until the record is final."""

    def view(self, array: Job) -> Job:
        """Return an unfinished array of this agent's with its progress as it is now."""

    def indices(self, array: Job) -> Collection[int]:
        """Return those of any agent's array, in ascending order."""

    def unmade(self, array: Job, index: int) -> Job | None:
        """Return a stand-in record, if an array of this agent's has such an unmade element."""

    async def delete_elements(self, array_uid: str, array_id: str) -> None:
        """Raise `Unavailable` while one is left on any node."""

    def count_unmade(self, array: Job) -> int:
        """Return how many elements an unfinished array of this agent's has yet to make."""

    def count_due(self, array: Job) -> int:
        """Return how many elements want to start now, or 0 if all of those are made."""

    async def without_successes(self, array: Job) -> dict[str, str]:
        """For a finished array of this agent's: the keys that run only its other elements."""

    async def stop_unmade(self, array: Job, index: int) -> bool:
        """Keep an element from being made. False if it is too late for that."""

    async def wait_while_unmade(self, element: Job) -> None:
        """Return once an element has a record, or never will."""

    async def wait_for_deletion(self, array: Job) -> None:
        """Return once the elements of a deleted array are gone, as far as their agents answer."""
