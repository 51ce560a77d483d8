"""Each job's own directory, from its first attempt until it is handed to the collector."""

import asyncio
import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from remora.api import Agent, Job, Statement, now_ms, remove_tree

# The longest that a download is expected to take to begin, or to go from one file to the next.
READERS_PAUSE_SECONDS = 5

_NOTE = """
    INSERT INTO job_directories (name, state, since) VALUES (?1, ?2, ?3)
    ON CONFLICT (name) DO UPDATE SET state = ?2 WHERE ?2 = 'unwanted'
"""


class Directories:
    """A directory is named by its job's uid, or by its attempt's key if it goes with that."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.root = agent.state_dir / "work"
        self.root.mkdir(exist_ok=True)
        self.noted = asyncio.Event()
        self._readers = Counter[str]()
        self._empty: set[str] = set()
        self._removing_empty = asyncio.Lock()

    def of(self, job: Job) -> Path:
        return self.root / self._name_of(job)

    async def make_ready(self, job: Job) -> tuple[Path, bool]:
        """Return the directory, and whether it has the files of an earlier attempt."""
        directory = self.of(job)
        if job.files and _is_directory(directory) and not is_empty(directory):
            return directory, True
        try:
            directory.mkdir(parents=True)
        except FileExistsError:  # An earlier preparation was cut short, or has failed.
            await remove_tree(self._agent, directory)
            directory = self.of(job)
            directory.mkdir(parents=True, exist_ok=True)
        return directory, False

    def close_attempt(self, job: Job, *, started: bool) -> bool:
        """Return whether the job has a directory to keep."""
        directory = f"{self.root}/{self._name_of(job)}"
        with contextlib.suppress(OSError):
            if not may_have_left_actors(job) and is_empty(directory):
                # Freeing its block may wait for the disk, so it goes later, with its attempt.
                os.rename(directory, f"{self.root}/{job.attempt_key}")
                self._empty.add(job.attempt_key)
                return False
        if not (job.policy.keep_files and (started or job.files) and _is_directory(directory)):
            return False
        with contextlib.suppress(OSError):
            os.rename(directory, self.root / job.uid)
        return True

    def note(self, job: Job, *, live: bool) -> list[Statement]:
        """For the transaction that records a job which is final, or is no longer this agent's."""
        if not (job.files or self._has(job.uid)):
            return []
        state = "new" if live and job.files == "kept" else "unwanted"
        return [(_NOTE, [job.uid, state, job.end_time or now_ms()])]

    @contextlib.contextmanager
    def reading(self, job: Job) -> Iterator[None]:
        def leave() -> None:
            self._readers -= Counter([job.uid])

        self._readers[job.uid] += 1
        try:
            yield
        finally:
            asyncio.get_running_loop().call_later(READERS_PAUSE_SECONDS, leave)

    def is_being_read(self, uid: str) -> bool:
        return uid in self._readers

    async def discard(self, attempt_key: str) -> None:
        async with self._removing_empty:
            if attempt_key in self._empty:
                names, self._empty = self._empty, set()
                await asyncio.to_thread(_remove_if_empty, [f"{self.root}/{n}" for n in names])
        if self._has(attempt_key):
            await self._agent.journal.write((_NOTE, [attempt_key, "unwanted", now_ms()]))
            self.noted.set()

    def _name_of(self, job: Job) -> str:
        # In format 1, every attempt had its own, and one of those may still be running.
        lasting = job.policy.keep_files and not self._has(job.attempt_key)
        return job.uid if lasting else job.attempt_key

    def _has(self, name: str) -> bool:
        # Each job asks this several times, and pathlib would take longer than the system call.
        return os.access(f"{self.root}/{name}", os.F_OK, follow_symlinks=False)


def may_have_left_actors(job: Job) -> bool:
    return bool(job.drivers or job.drivers_unknown)


def is_empty(directory: Path | str) -> bool:
    try:
        with os.scandir(directory) as entries:
            return next(entries, None) is None
    except OSError:
        return False


def _remove_if_empty(paths: Iterable[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            os.rmdir(path)


def _is_directory(path: Path | str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
