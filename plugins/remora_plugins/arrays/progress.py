"""An array's counts, and the rows and the lines of its log that follow them in batches."""

import asyncio
import contextlib
from pathlib import Path

from msgspec.structs import replace

from remora.api import Job, JobStatus, Unavailable
from remora.api.provisional import ArrayProgress
from remora_plugins.arrays import summary
from remora_plugins.arrays.table import ElementTable, Row

_BETWEEN_SAVES_SECONDS = 1.0


class Progress:
    def __init__(self, array: Job, table: ElementTable, log: Path) -> None:
        assert array.array
        self._id = array.id
        self._initial = array.array
        self._table = table
        self._log = log
        self._counts = table.counts()
        self._running: set[int] = set()
        self._unsaved: dict[int, Row] = {}
        self._lines: list[str] = []
        self._dirty = asyncio.Event()
        self.started = asyncio.Event()

    def now(self) -> ArrayProgress:
        return replace(
            self._initial,
            running=len(self._running),
            succeeded=self._counts[JobStatus.SUCCEEDED],
            failed=self._counts[JobStatus.FAILED],
            stopped=self._counts[JobStatus.STOPPED],
        )

    def recount(self) -> bool:
        """Take the counts from the saved rows, and return whether each row has its outcome."""
        self._counts = self._table.counts()
        return not self._counts[JobStatus.PENDING]

    def note_status(self, index: int, status: JobStatus) -> None:
        if status is JobStatus.RUNNING:
            self._running.add(index)
            self.started.set()
        elif status is JobStatus.PENDING:
            self._running.discard(index)

    def note(self, row: Row) -> None:
        """Take in that an element has ended, or has moved."""
        self._unsaved[row.number] = row
        self._dirty.set()
        if row.status.final:
            self._running.discard(row.number)
            self._counts[row.status] += 1
            self._lines.append(summary.log_line(self._id, row, self.now()))
            if row.status is JobStatus.SUCCEEDED:
                self.started.set()

    def say(self, line: str) -> None:
        self._lines.append(line)
        self._write_lines()

    async def keep_saving(self) -> None:
        while True:
            await self._dirty.wait()
            await asyncio.sleep(_BETWEEN_SAVES_SECONDS)
            await self.save()

    async def save(self) -> None:
        # The lines go first, so that a crash repeats some and loses none.
        self._write_lines()
        self._dirty.clear()
        while rows := [*self._unsaved.values()]:
            try:
                await self._table.save(rows)
            except Unavailable:
                await asyncio.sleep(_BETWEEN_SAVES_SECONDS)
                continue
            for row in rows:
                if self._unsaved.get(row.number) is row:
                    del self._unsaved[row.number]
            return

    def _write_lines(self) -> None:
        text, self._lines = "".join(f"{line}\n" for line in self._lines), []
        with contextlib.suppress(OSError):
            self._log.touch(0o600)
            with self._log.open("a", errors="replace") as log:
                log.write(text)
