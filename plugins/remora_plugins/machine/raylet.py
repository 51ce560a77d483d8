"""The health of Ray's node on this machine.

Asking the GCS lists all nodes, which a thousand idle agents must not do at every heartbeat. So
we watch the raylet's process, which ends when its node is declared dead, and ask only seldom.
"""

import asyncio
import contextlib
import time
from typing import Literal

import psutil

from remora.api import RayCluster, RayNode, Unavailable
from remora.api.provisional import find_raylet

Health = Literal["alive", "dead", "absent", "unknown"]

_POLL_SECONDS = 30
_RECHECK_SECONDS = 600


class Raylet:
    def __init__(self, home: RayCluster) -> None:
        self._home = home
        self._health: Health = "unknown"
        self._next_poll = 0.0
        self._node_id: str | None = None
        self._process: psutil.Process | None = None

    @property
    def health(self) -> Health:
        if self._health == "alive" and self._process and not _runs(self._process):
            self._health, self._next_poll = "dead", time.monotonic() + _POLL_SECONDS
        return self._health

    async def refresh(self) -> None:
        if time.monotonic() < self._next_poll:
            return
        try:
            node = await self._home.local_node(fresh=True)
        except Unavailable:
            self._health = "unknown"
            return
        if node and node.id != self._node_id:
            self._node_id, self._process = node.id, await asyncio.to_thread(_find, node)
        self._health = "absent" if node is None else "alive" if node.alive else "dead"
        watching = self._health == "alive" and self._process
        self._next_poll = time.monotonic() + (_RECHECK_SECONDS if watching else _POLL_SECONDS)


def _find(node: RayNode) -> psutil.Process | None:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid) if (pid := find_raylet(node)) else None
    return None


def _runs(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
