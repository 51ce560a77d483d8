"""This agent's arrays, and their elements that have no record yet."""

import asyncio

from remora.api import Agent, Job
from remora.api.provisional import Arrays, elements_hold, first_of, is_array, split_element_id
from remora_plugins.jobs.array_record import AddElement, LiveArray
from remora_plugins.jobs.queue import Queue
from remora_plugins.jobs.repository import Repository

# Within the time limit of a route.
_DELETION_SECONDS = 6


class LocalArrays:
    def __init__(self, agent: Agent, repository: Repository, queue: Queue, add: AddElement) -> None:
        self._agent = agent
        self._repository = repository
        self._queue = queue
        self._add = add
        self._room = asyncio.Event()
        self.unfinished: dict[str, LiveArray] = {}

    async def accepted(self, job: Job) -> Job:
        """Return the job as it is, unless it asks to be an array."""
        arrays = self._agent.find(Arrays) if is_array(job) else None
        return await arrays.accept(job) if arrays else job

    def begin(self, job: Job) -> None:
        async def drive() -> None:
            await array.drive()
            del self.unfinished[job.uid]
            array.done.set()

        array = self.unfinished[job.uid] = LiveArray(
            self._agent,
            self._repository,
            job,
            add=self._add,
            more_room=self._room.wait,
            keep_room=self.keep_room_for,
        )
        self._agent.spawn(drive())

    def keep_room(self) -> None:
        """Call this when elements can be made again, or for the first time."""
        for array in self.unfinished.values():
            self.keep_room_for(array.job)

    def keep_room_for(self, array: Job) -> None:
        arrays = self._agent.find(Arrays)
        if arrays and not self.unfinished[array.uid].held_back:
            self._queue.keep_for_array(array, arrays.count_due(array))

    def announce_room(self) -> None:
        self._room.set()
        self._room.clear()

    def unmade(self, id: str) -> Job | None:
        """Return a stand-in for an element that has never had a record."""
        place, arrays = self._place_of(id), self._agent.find(Arrays)
        return arrays.unmade(*place) if place and arrays else None

    async def stop_unmade(self, id: str) -> bool | None:
        """Answer as `Jobs.stop` does, or with None if the id is no unmade element's."""
        while (element := self.unmade(id)) and (place := self._place_of(id)):
            if element.status.final:
                return False
            if await self._agent.require(Arrays).stop_unmade(*place):
                return True
        return None

    async def begin_deletion(self, array: Job) -> None:
        """As a hold, deleting the elements outlasts restarts and other agents' outages."""
        hold = elements_hold(array)
        await self._agent.holds.take([hold])
        await self._agent.holds.release([hold.owner])

    async def wait_for_deletion(self, array: Job) -> None:
        if arrays := self._agent.find(Arrays):
            await first_of(arrays.wait_for_deletion(array), seconds=_DELETION_SECONDS)

    def _place_of(self, id: str) -> tuple[Job, int] | None:
        parts = split_element_id(id)
        array = self._repository.get(parts[0]) if parts else None
        return (array, parts[1]) if parts and array and array.array else None
