"""An unfinished array: a job with no process and no place in the queue, which `Arrays` drives."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from remora.api import Agent, Job, JobStatus, Statement, Unavailable
from remora.api.provisional import Arrays
from remora_plugins.jobs import hooks
from remora_plugins.jobs.record import LiveRecord, asked_to_stop
from remora_plugins.jobs.repository import Repository

AddElement = Callable[[Job, Statement, Callable[[], None]], Awaitable[None]]

_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 15.0


class LiveArray(LiveRecord):
    """Implements `ArrayRecord`."""

    def __init__(
        self,
        agent: Agent,
        repository: Repository,
        job: Job,
        *,
        add: AddElement,
        more_room: Callable[[], Awaitable[object]],
        keep_room: Callable[[Job], None],
    ) -> None:
        super().__init__(repository, job)
        self._agent = agent
        self._add = add
        self._adding = asyncio.Lock()
        self._more_room = more_room
        self._keep_room = keep_room
        self.held_back = job.status is JobStatus.PENDING and hooks.may_hold_back(agent, job)
        self.watching = repository.watching
        self.stopping = asyncio.Event()
        self.done = asyncio.Event()
        if job.stop_requested:
            self.stopping.set()

    async def before_queue(self, explain: Callable[[str], None]) -> None:
        await hooks.before_queue(self._agent, self.job, explain)
        if self.held_back:
            self.held_back = False
            self._keep_room(self.job)

    async def add(self, element: Job, along_with: Statement) -> None:
        # One at a time until its write is queued, so that elements keep their order.
        await self._adding.acquire()
        with contextlib.ExitStack() as turn:
            turn.callback(self._adding.release)
            if self.stopping.is_set():
                raise Unavailable("The array is being stopped.")
            await self._add(element, along_with, turn.close)

    async def more_room(self) -> None:
        await self._more_room()

    def view(self, *, measured: bool = False) -> Job:
        if self.closed:
            return self.job
        arrays = self._agent.find(Arrays)
        job = arrays.view(self.latest) if arrays else self.job
        return replace(job, message=self.problem) if self.problem else job

    async def stop(self, failure: str | None = None) -> bool:
        self._agent.require(Arrays)  # Nobody else would stop the elements.

        async def record_and_tell() -> None:
            try:
                await self.change(lambda job: asked_to_stop(job, failure))
            except Unavailable:
                # On a full disk, ending the elements that fill it is the way out.
                self.defer(self._agent, lambda job: asked_to_stop(job, failure))
            self.stopping.set()

        await asyncio.shield(record_and_tell())
        return self.latest.stop_requested

    async def drive(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while not self.closed:
            try:
                self.problem = None
                await self._agent.require(Arrays).run(self)
                continue
            except Unavailable as error:
                self.problem = f"The array waits. {error}"
            except Exception as error:
                cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
                self._agent.report(f"it cannot follow an array, and keeps trying: {cause!r}")
                self.problem = "The agent met an error of its own; see its log."
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
