"""Following other agents' jobs to their end, by the routes that every release has."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncGenerator

from remora.api import (
    Agent,
    BadRequest,
    Cluster,
    Job,
    JobEvent,
    JobRef,
    JobStatus,
    NotFound,
    RemoraError,
    Unavailable,
)
from remora_plugins.cluster.membership import Gone
from remora_plugins.cluster.peer_events import PeerEvents

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 5.0
_RECHECK_SECONDS = 5.0
_LOOKUPS_AT_ONCE = 8


class Following:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._events: dict[str, PeerEvents] = {}
        self._lookups: dict[str, asyncio.Semaphore]
        self._lookups = defaultdict(lambda: asyncio.Semaphore(_LOOKUPS_AT_ONCE))

    async def follow(self, job: JobRef) -> AsyncGenerator[Job | JobEvent]:
        events = self._events.setdefault(job.owner, PeerEvents(self._agent, job.owner))
        pause = _FIRST_PAUSE_SECONDS
        while True:
            with contextlib.suppress(Unavailable):
                async with events.listening(job.uid) as inbox:
                    seen: Job | JobEvent | None = await self._look_up(job)
                    while seen:
                        yield seen
                        if seen.status.final or (isinstance(seen, Job) and seen.owner != job.owner):
                            return
                        try:
                            async with asyncio.timeout(_recheck_after(seen, events)):
                                seen = await inbox.get()
                        except TimeoutError:
                            seen = None
                        if seen is None and events.connected:
                            seen, pause = await self._look_up(job), _FIRST_PAUSE_SECONDS
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)

    async def _look_up(self, job: JobRef) -> Job | JobEvent:
        """Raise `NotFound` if its outcome will never be known, and else only `Unavailable`."""
        cluster = self._agent.require(Cluster)
        async with self._lookups[job.owner]:
            try:
                found = await cluster.job_at(job.owner, job.id)
                if found.uid == job.uid:
                    return found
            except (NotFound, BadRequest):
                pass
            except RemoraError as error:
                # The store's copy says how it ended, or that its agent has been declared dead.
                copy = await cluster.find(job.id)
                if copy and copy.uid == job.uid and copy.status.final:
                    return copy
                raise (NotFound if isinstance(error, Gone) else Unavailable)(str(error)) from None
            return await self._end_of_deleted(job)

    async def _end_of_deleted(self, job: JobRef) -> JobEvent:
        try:
            event = await self._events[job.owner].last_event(job.uid)
        except Unavailable:
            raise
        except RemoraError:  # The peer has switched off its events.
            event = None
        if event and event.status.final:
            return event
        raise NotFound("It was deleted on another node before its result was read.")


def _recheck_after(seen: Job | JobEvent, events: PeerEvents) -> float | None:
    """Nothing tells of an unmade element's end, and the first release tells of no hand-over."""
    unmade = seen.revision == 0
    may_move_untold = seen.status is JobStatus.PENDING and not events.tells_of_hand_overs
    return _RECHECK_SECONDS if unmade or may_move_untold else None
