"""Giving each launch a shim: a spare one if there is any, or else a new one.

Forking a shim costs several times as much as running a short command under it. So a shim whose
tree ends soon becomes a spare again, for as long as the agent keeps the socket between them.
"""

import asyncio
import contextlib
import errno
import fcntl
import json
import os
import socket
from pathlib import Path
from typing import Any

from remora.host.errors import StartupError
from remora.host.processes.spawner import Spawner

_EARLIER_LAUNCHES_SECONDS = 30
# These two bound the descriptors that shims cost the agent.
_LAUNCHES_AT_ONCE = 8
_MOST_KEPT = 32
_TRIM_SECONDS = 1.0


class ShimPool:
    def __init__(self, lock_path: Path) -> None:
        self._lock = os.open(lock_path, os.O_RDWR | os.O_CREAT, 0o600)
        self._spawner = Spawner()
        self._spares: list[socket.socket] = []
        self._busy: dict[str, socket.socket] = {}
        """By the path of their tree's record, oldest first."""
        self._launches: dict[str, asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(_LAUNCHES_AT_ONCE)
        self._launched = False
        self._trimming: asyncio.Task[None] | None = None

    async def wait_for_earlier_launches(self) -> None:
        """Return once no tree that an earlier agent asked for can still appear."""
        for _ in range(_EARLIER_LAUNCHES_SECONDS * 100):
            try:
                return fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                await asyncio.sleep(0.01)
        raise StartupError(
            "a remora-spare or remora-spawner process of the last agent is stuck; `kill -9` it."
        )

    async def launch(self, request: dict[str, Any]) -> None:
        """Return once the request's record exists or never will. Raise OSError with a cause."""
        record = request["record"]
        if record not in self._launches:
            self._launches[record] = asyncio.create_task(self._launch(request))
        await asyncio.shield(self._launches[record])

    async def settle(self, record: str) -> None:
        """Wait out a launch whose caller was cancelled."""
        if launch := self._launches.get(record):
            await asyncio.wait([launch])

    def reuse(self, record: str) -> None:
        """Take back a shim that has recorded its exit. No signal for that tree may follow."""
        if shim := self._busy.pop(record, None):
            self._spares.append(shim)

    async def close(self) -> None:
        tasks = [task for task in (*self._launches.values(), self._trimming) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._keep_spares(0)
        self._let_go(list(self._busy))
        await self._spawner.close()
        os.close(self._lock)

    async def _launch(self, request: dict[str, Any]) -> None:
        record, message = request["record"], json.dumps(request).encode()
        try:
            async with self._turns:
                shim = self._spares.pop() if self._spares else await self._spawner.fork()
                with contextlib.ExitStack() as on_failure:
                    on_failure.enter_context(shim)
                    reply = await self._ask(shim, len(message).to_bytes(4, "big") + message)
                    if not reply:
                        self._keep_spares(0)  # Whatever killed this one may have killed them too.
                    elif reply[0] == 0:
                        on_failure.pop_all()
                        self._keep(record, shim)
                    elif reply[0] != errno.EEXIST:
                        raise OSError(reply[0], os.strerror(reply[0]))
        finally:
            del self._launches[record]

    async def _ask(self, shim: socket.socket, message: bytes) -> bytes:
        """Return the shim's reply, or nothing if it has died."""
        loop = asyncio.get_running_loop()
        try:
            # The lock stays held while it waits in the socket, even if this agent is killed.
            sent = socket.send_fds(shim, [message], [self._lock])
            if sent < len(message):
                await loop.sock_sendall(shim, message[sent:])
            return await loop.sock_recv(shim, 1)
        except ConnectionError:
            return b""

    def _keep(self, record: str, shim: socket.socket) -> None:
        self._busy[record], self._launched = shim, True
        if len(self._busy) + len(self._spares) > _MOST_KEPT:
            self._let_go([next(iter(self._busy))])
        if self._trimming is None or self._trimming.done():
            self._trimming = asyncio.create_task(self._trim())

    async def _trim(self) -> None:
        """Let the shims of long trees go, and keep just one spare once launches have ceased."""
        while self._launched:
            earlier, self._launched = list(self._busy), False
            await asyncio.sleep(_TRIM_SECONDS)
            self._let_go(earlier)
            if not self._spares:
                with contextlib.suppress(OSError):  # The next launch will tell of it.
                    self._spares.append(await self._spawner.fork())
        self._keep_spares(1)

    def _let_go(self, records: list[str]) -> None:
        """These shims will exit with their trees."""
        for record in records:
            if shim := self._busy.pop(record, None):
                shim.close()

    def _keep_spares(self, count: int) -> None:
        while len(self._spares) > count:
            self._spares.pop(0).close()
