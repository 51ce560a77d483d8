"""Measuring the directories of finished jobs, and removing those that are unwanted or too many."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from remora.api import Agent, Unavailable, now_ms, remove_tree
from remora.api.provisional import walk_tree
from remora_plugins.jobs.directories import READERS_PAUSE_SECONDS, Directories
from remora_plugins.jobs.settings import JobSettings

_BETWEEN_ROUNDS_SECONDS = 0.5
_FIRST_RECHECK_SECONDS = 1.0
_LONGEST_RECHECK_SECONDS = 300.0
_FORGET = "DELETE FROM job_directories WHERE name = ?"
_UNSETTLE = "UPDATE job_directories SET state = 'new' WHERE name = ? AND state = 'kept'"
_WANTED = "FROM job_directories WHERE state IN ('new', 'kept')"


class DirectoryCollector:
    """A directory that a process still uses, such as a detached actor, is looked at again later."""

    def __init__(
        self, agent: Agent, directories: Directories, record_drop: Callable[[str], Awaitable[None]]
    ) -> None:
        self._agent = agent
        self._journal = agent.journal
        self._limit = agent.settings(JobSettings).keep_files_size
        self._root = directories.root
        self._noted = directories.noted
        self._is_being_read = directories.is_being_read
        self._record_drop = record_drop
        self._removing = asyncio.Lock()
        self._later: dict[str, tuple[float, float]] = {}
        """When to look at a directory again, and after what pause."""

    async def run(self) -> None:
        while True:
            self._noted.clear()
            await self._settle()
            if await self._trim():
                self._noted.set()
            await asyncio.sleep(_BETWEEN_ROUNDS_SECONDS)
            due = min((when for when, _ in self._later.values()), default=None)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(due and due - time.monotonic()):
                    await self._noted.wait()

    async def remove_unless_in_use(self, name: str) -> None:
        if os.path.lexists(self._root / name) and name not in await self._in_use():
            await self._remove(name)

    async def _settle(self) -> None:
        sql = "SELECT name, state FROM job_directories WHERE state IN ('new', 'unwanted')"
        states, now = dict(self._journal.read(sql)), time.monotonic()
        self._later = {name: wait for name, wait in self._later.items() if name in states}
        due = [name for name in states if self._later.get(name, (now,))[0] <= now]
        in_use = await self._in_use() if due else set()
        for name in due:
            if states[name] == "unwanted":
                settled = name not in in_use and await self._remove(name)
                if settled:
                    await self._journal.write((_FORGET, [name]))
            else:
                settled = name not in in_use
                await self._measure(name, settled)
            if settled:
                self._later.pop(name, None)
            else:
                self._recheck_later(name)

    async def _measure(self, name: str, settled: bool) -> None:
        if settled:
            with contextlib.suppress(OSError):
                (self._root / name).rmdir()  # Only an empty one goes.
            if not os.path.lexists(self._root / name):
                await self._journal.write((_FORGET, [name]))
                return
        size, mount = await asyncio.to_thread(_disk_usage, self._root / name)
        if mount and settled:
            self._agent.report(f"A finished job has left something mounted at {mount!r}.")
        sql = "UPDATE job_directories SET state = ?, size = ? WHERE name = ? AND state = 'new'"
        await self._journal.write((sql, ["kept" if settled else "new", size, name]))

    async def _trim(self) -> bool:
        """Drop files until the rest fit. Return whether that has to wait for their readers."""
        if not (self._limit and self._journal.read(f"SELECT 1 {_WANTED} LIMIT 1")):
            return False
        [(total,)] = await self._journal.scan(f"SELECT total(size) {_WANTED}")
        if total <= self._limit:
            return False
        by_age = await self._journal.scan(
            f"SELECT name, size, since {_WANTED} AND size ORDER BY since"
        )
        if not by_age:  # Their jobs were deleted meanwhile.
            return False
        # The newest stays, so that its results can be fetched whatever their size.
        *older, (_, newest_size, _) = by_age
        in_use, waiting = None, False
        # A directory that alone exceeds the limit does not push the others out.
        total -= newest_size if newest_size > self._limit else 0
        for name, size, since in sorted(older, key=lambda row: row[1] <= self._limit):
            if total <= self._limit:
                break
            if self._is_being_read(name) or 0 <= now_ms() - since < READERS_PAUSE_SECONDS * 1000:
                waiting, total = True, total - size
                continue
            if in_use is None:  # Not sooner, because it looks at every process.
                in_use = await self._in_use()
            if name in in_use:
                await self._journal.write((_UNSETTLE, [name]))
                self._later.setdefault(name, (time.monotonic(), _FIRST_RECHECK_SECONDS))
                continue
            try:
                await self._record_drop(name)
            except Unavailable:  # On a full disk, the files must go first to make room.
                await self._remove(name)
                await self._record_drop(name)
            total -= size
        return waiting

    async def _remove(self, name: str) -> bool:
        async with self._removing:
            return await remove_tree(self._agent, self._root / name)

    async def _in_use(self) -> set[str]:
        return await asyncio.to_thread(_names_in_use, self._root)

    def _recheck_later(self, name: str) -> None:
        _, pause = self._later.get(name, (0, _FIRST_RECHECK_SECONDS))
        self._later[name] = time.monotonic() + pause, min(pause * 2, _LONGEST_RECHECK_SECONDS)


def _disk_usage(directory: Path) -> tuple[int, str | None]:
    """Return the bytes that a tree takes on the disk, and a mount in it, if it has one."""
    size, mount, linked = 0, None, set()
    with contextlib.suppress(OSError), contextlib.closing(walk_tree(directory)) as entries:
        for kind, path, name, parent in entries:
            if kind == "mount":
                mount = str(directory.parent / path)
            elif kind == "other":
                with contextlib.suppress(OSError):
                    found = os.lstat(name, dir_fd=parent)
                    # In full and once: a link from elsewhere, as a later job's, may soon go.
                    size += 0 if found.st_ino in linked else found.st_blocks * 512
                    if found.st_nlink > 1:
                        linked.add(found.st_ino)
    return size, mount


def _names_in_use(root: Path) -> set[str]:
    """Return the directories in `root` in which a process works, or has something open."""
    prefix, names = f"{root.resolve()}/", set()
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            for link in ["cwd", *(f"fd/{number}" for number in os.listdir(f"/proc/{pid}/fd"))]:
                with contextlib.suppress(OSError):
                    target = os.readlink(f"/proc/{pid}/{link}")
                    if target.startswith(prefix):
                        names.add(target.removeprefix(prefix).partition("/")[0])
    return names
