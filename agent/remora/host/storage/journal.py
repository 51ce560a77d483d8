"""The SQLite database that holds the truth about this node."""

import asyncio
import contextlib
import logging
import queue
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from remora.api import DiskFull, Statement, Unavailable
from remora.host.errors import StartupError

log = logging.getLogger("remora")

_Write = tuple[Sequence[Statement], asyncio.Future[int]]

FORMAT = 1
# Start-up must not grow with history, so a large journal is checked only this long.
_CHECK_SECONDS = 0.05
_RECHECK_SECONDS = 1.0
_ENOUGH_ROOM_BYTES = 2**20
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
_PASSING = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN)


class SqliteJournal:
    """Writes and scans each have a thread, so the event loop waits for neither."""

    def __init__(self, path: Path, *, must_exist: bool) -> None:
        self._path = path
        self._damage: str | None = None
        self.problem: str | None = None
        try:
            with self._plain_errors():
                if must_exist or path.exists():
                    self._check_existing(must_exist)
                self._writer = self._connect()
                self._writer.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                    "PRAGMA journal_size_limit = 8388608;"
                )
                if not self._writer.execute("PRAGMA user_version").fetchone()[0]:
                    self._writer.executescript(
                        "BEGIN; CREATE TABLE migrations (owner TEXT PRIMARY KEY, applied INTEGER);"
                        f"PRAGMA user_version = {FORMAT}; COMMIT;"
                    )
                self._reader = self._connect("ro")
                self._scanner = self._connect("ro")
        except Unavailable as error:
            raise StartupError(str(error)) from None
        self._writes: queue.SimpleQueue[list[_Write] | None] = queue.SimpleQueue()
        self._gathered: list[_Write] = []
        self._write_thread = threading.Thread(target=self._keep_writing, name="journal-write")
        self._write_thread.start()
        self._scan_thread = ThreadPoolExecutor(1, "journal-scan")

    def migrate(self, owner: str, scripts: Sequence[str]) -> None:
        """Bring one plugin's tables up to date. This runs before any other use."""
        rows = self.read("SELECT applied FROM migrations WHERE owner = ?", owner)
        applied = rows[0][0] if rows else 0
        if applied > len(scripts):
            raise self._too_new(f"format {applied} of {owner!r}", len(scripts))
        for number, script in enumerate(scripts[applied:], start=applied + 1):
            with self._plain_errors(), self._writer:
                self._writer.executescript(f"BEGIN IMMEDIATE; {script}")
                self._writer.execute("REPLACE INTO migrations VALUES (?, ?)", (owner, number))

    async def write(self, *statements: Statement) -> int:
        loop = asyncio.get_running_loop()
        done: asyncio.Future[int] = loop.create_future()
        if not self._gathered:  # The writes of one turn of the loop share a sync.
            loop.call_soon(self._hand_to_writer)
        self._gathered.append((statements, done))
        return await done

    def read(self, sql: str, *parameters: object) -> list[Any]:
        return self._query(self._reader, sql, parameters)

    async def scan(self, sql: str, *parameters: object) -> list[Any]:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(
            self._scan_thread, self._query, self._scanner, sql, parameters
        )

    def close(self) -> None:
        self._hand_to_writer()
        self._writes.put(None)
        self._write_thread.join()
        self._scan_thread.shutdown(cancel_futures=True)
        # The last connection to close folds the WAL into the database, unless it is read-only.
        connections = [self._reader, self._scanner, self._writer]
        for connection in reversed(connections) if self._damage else connections:
            connection.close()

    def _connect(self, mode: str = "rwc") -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self._path.as_uri()}?mode={mode}",
            uri=True,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.execute("PRAGMA cache_size = -512")
        return connection

    def _check_existing(self, must_exist: bool) -> None:
        """Look before the first write, so that what we cannot use stays as it is."""
        if must_exist and not (self._path.exists() and self._path.stat().st_size):
            raise self._damaged("the file is missing or empty")
        with contextlib.closing(self._connect("ro")) as connection:
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT:
                raise self._too_new(f"format {version}", FORMAT)
            give_up = time.monotonic() + _CHECK_SECONDS
            connection.set_progress_handler(lambda: time.monotonic() > give_up, 100)
            try:
                verdict = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_INTERRUPT:
                    raise
            else:
                if verdict != "ok":
                    raise self._damaged(verdict.splitlines()[-1])

    def _hand_to_writer(self) -> None:
        self._writes.put(self._gathered)
        self._gathered = []

    def _keep_writing(self) -> None:
        """Whatever has queued up during one sync shares the next."""
        closing = False
        while not closing:
            try:
                queued = [self._writes.get(timeout=_RECHECK_SECONDS if self.problem else None)]
            except queue.Empty:
                self._recheck()
                continue
            while not self._writes.empty():
                queued.append(self._writes.get())
            closing = None in queued
            if writes := [write for gathered in queued for write in gathered or ()]:
                outcomes = self._commit_each([statements for statements, _ in writes])
                waiting = [done for _, done in writes]
                waiting[0].get_loop().call_soon_threadsafe(_settle, waiting, outcomes)

    def _recheck(self) -> None:
        """Clear a problem that has passed: nobody sends work to an agent that reports one."""
        with contextlib.suppress(OSError):
            if shutil.disk_usage(self._path.parent).free > _ENOUGH_ROOM_BYTES:
                self._commit_each([[(f"PRAGMA user_version = {FORMAT}", ())]])

    def _commit_each(self, writes: list[Sequence[Statement]]) -> list[int | Exception]:
        try:
            return [*self._commit(writes)]
        except Exception as error:
            if len(writes) == 1:
                return [error]
        # One of them is at fault, and must not take the others with it.
        return [outcome for write in writes for outcome in self._commit_each([write])]

    def _commit(self, writes: list[Sequence[Statement]]) -> list[int]:
        if self._damage:
            raise Unavailable(self._damage)
        changed = [0] * len(writes)
        with self._plain_errors(), self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            for position, statements in enumerate(writes):
                for sql, parameters in statements:
                    changed[position] = self._writer.execute(sql, parameters).rowcount
        self.problem = None
        return changed

    def _query(self, connection: sqlite3.Connection, sql: str, values: Sequence[Any]) -> list[Any]:
        with self._plain_errors():
            return connection.execute(sql, values).fetchall()

    @contextlib.contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0)
            if code & 0xFF in _DAMAGE:
                plain = self._damaged(str(error))
            elif code in _NO_ROOM:
                plain = DiskFull(f"The disk that holds {self._path.parent} is full; make room.")
            elif code & 0xFF in _PASSING:
                plain = Unavailable(f"The journal {self._path} cannot be used: {error}.")
            else:
                raise
            if self.problem != str(plain) and hasattr(self, "_write_thread"):
                log.error("%s", plain)
            self.problem = str(plain)
            raise plain from None

    def _damaged(self, cause: str) -> Unavailable:
        self._damage = (
            f"The journal {self._path} is damaged ({cause}) and is left as it is; "
            "restore it from a backup, or move the state directory aside to start afresh."
        )
        return Unavailable(self._damage)

    def _too_new(self, found: str, known: int) -> StartupError:
        return StartupError(
            f"the journal {self._path} has {found}, from a newer release, and this one "
            f"reads up to {known}; upgrade, or use another state directory."
        )


def _settle(waiting: list[asyncio.Future[int]], outcomes: list[int | Exception]) -> None:
    for done, outcome in zip(waiting, outcomes, strict=True):
        if done.cancelled():
            continue
        if isinstance(outcome, Exception):
            done.set_exception(outcome)
        else:
            done.set_result(outcome)
