"""Waking tasks when files change, through one inotify descriptor for the whole agent."""

import asyncio
import contextlib
import ctypes
import logging
import os
import struct
from collections.abc import Iterator
from pathlib import Path

log = logging.getLogger("remora")

_MODIFIED_OR_CLOSED = 0x2 | 0x8
_QUEUE_OVERFLOWED = -1
_EVENT = struct.Struct("iIII")
_POLL_SECONDS = 0.1
_libc = ctypes.CDLL(None, use_errno=True)


class Watcher:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiters: dict[int, set[asyncio.Event]] = {}
        self._inotify: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._inotify >= 0:
            self._loop.add_reader(self._inotify, self._dispatch)
        else:
            cause = os.strerror(ctypes.get_errno())
            log.warning("inotify is not available (%s), so logs and exits are polled.", cause)

    def close(self) -> None:
        if self._inotify >= 0:
            self._loop.remove_reader(self._inotify)
            os.close(self._inotify)

    @contextlib.contextmanager
    def watch(self, path: Path | str, changed: asyncio.Event) -> Iterator[None]:
        watch = _libc.inotify_add_watch(self._inotify, os.fsencode(path), _MODIFIED_OR_CLOSED)
        if watch < 0:
            # The user's watches are used up. Slower is better than never.
            polling = asyncio.create_task(_poll(changed))
            try:
                yield
            finally:
                polling.cancel()
            return
        waiters = self._waiters.setdefault(watch, set())
        waiters.add(changed)
        try:
            yield
        finally:
            waiters.discard(changed)
            if not waiters:
                del self._waiters[watch]
                _libc.inotify_rm_watch(self._inotify, watch)

    def _dispatch(self) -> None:
        # Only files are watched, so no event carries a name and all have one size.
        events = os.read(self._inotify, 1024 * _EVENT.size)
        watches = {event[0] for event in _EVENT.iter_unpack(events)}
        for watch in self._waiters if _QUEUE_OVERFLOWED in watches else watches:
            for changed in self._waiters.get(watch, ()):
                changed.set()


async def _poll(changed: asyncio.Event) -> None:
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        changed.set()
