"""Adding the events that Ray's job agent would have written to the node's event files."""

import asyncio
import contextlib
import hashlib
import os
import socket
from collections import deque

from remora.api import Agent, JobEvent, JobStatus, RayCluster, RayNode, Unavailable, redact_urls
from remora.api.provisional import RayEvent
from remora_plugins.state import event_files

# Less than the second of changes that `job_changed` hears again after a crash.
_BATCH_SECONDS = 0.25
_MOST_UNWRITTEN = 10_000


class JobEventWriter:
    def __init__(self, agent: Agent, home: RayCluster) -> None:
        self._agent = agent
        self._home = home
        self._node: RayNode | None = None
        self._failing = False
        self._unwritten: deque[JobEvent] = deque(maxlen=_MOST_UNWRITTEN)
        self._added = asyncio.Event()

    def add(self, change: JobEvent) -> None:
        submitted = change.status is JobStatus.PENDING and change.attempt == 1
        if (submitted or change.status.final) and not change.deleted:
            self._unwritten.append(change)
            self._added.set()

    async def keep_writing(self) -> None:
        while True:
            await self._added.wait()
            self._added.clear()
            # During an outage, the last node that we knew still has its files.
            with contextlib.suppress(Unavailable):
                self._node = await self._home.local_node()
            await self.flush()
            await asyncio.sleep(_BATCH_SECONDS)

    async def flush(self) -> None:
        events = list(map(_event, self._unwritten))
        self._unwritten.clear()
        if not (events and self._node):
            return
        try:
            await asyncio.to_thread(event_files.append, self._node.log_dir, events)
        except OSError as error:
            if not self._failing:
                self._agent.log.warning("Ray's cluster events will lack our jobs: %s", error)
            self._failing = True
        else:
            self._failing = False


def _event(change: JobEvent) -> RayEvent:
    submitted = not change.status.final
    message = f"Job {change.id} " + ("was submitted." if submitted else f"is {change.status}.")
    # As in Ray, the failure of the entrypoint itself is the user's matter, and no error.
    broken = change.error_type not in (None, "JOB_ENTRYPOINT_COMMAND_ERROR")
    return RayEvent(
        # A crash may repeat a change, and readers drop an id that they have seen.
        event_id=hashlib.blake2s(f"{change.uid} {submitted}".encode(), digest_size=18).hexdigest(),
        timestamp=change.time / 1000,
        severity="ERROR" if broken else "INFO",
        source_type="JOBS",
        source_hostname=socket.gethostname(),
        source_pid=os.getpid(),
        message=f"{message} {redact_urls(change.message)[:2000]}" if broken else message,
        custom_fields={"submission_id": change.id},
    )
