"""Adding the events that Ray's job agent would have written to the node's event files."""

import asyncio
import hashlib
import os
import socket
import time

from remora.api import Agent, JobEvent, JobStatus, RayCluster, RayNode, Unavailable, redact_urls
from remora.api.provisional import RayEvent, home_cluster
from remora_plugins.state import event_files

_LOOKUP_SECONDS = 1.0


class JobEventWriter:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._node: RayNode | None = None
        self._next_lookup = 0.0
        self._failing = False

    async def write(self, change: JobEvent) -> None:
        home = home_cluster(self._agent)
        if not (home and (event := _event(change)) and (node := await self._local_node(home))):
            return
        try:
            await asyncio.to_thread(event_files.append, node.log_dir, event)
        except OSError as error:
            if not self._failing:
                self._agent.log.warning("Ray's cluster events will lack our jobs: %s", error)
            self._failing = True
        else:
            self._failing = False

    async def _local_node(self, home: RayCluster) -> RayNode | None:
        """During an outage this is the last one known. A missing one is not sought for each job."""
        if time.monotonic() >= self._next_lookup:
            try:
                self._node = await home.local_node()
            except Unavailable:
                return self._node
            if not (self._node and self._node.alive):
                self._next_lookup = time.monotonic() + _LOOKUP_SECONDS
        return self._node


def _event(change: JobEvent) -> RayEvent | None:
    submitted = change.status is JobStatus.PENDING and change.attempt == 1
    if change.deleted or not (submitted or change.status.final):
        return None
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
