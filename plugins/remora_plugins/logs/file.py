"""Reading a log file that is still being written, and whose start the log cap may free."""

import asyncio
import os
from pathlib import Path

from remora.api import LogChunk

CHUNK_BYTES = 64 * 1024


class LogFile:
    def __init__(self, path: Path, *, create: bool = False, end: int | None = None) -> None:
        """What lies past `end` is treated as not there."""
        self._end = end
        # Not blocking, in case the path leads to a pipe that nobody writes to.
        flags = os.O_RDONLY | os.O_NONBLOCK | (os.O_CREAT if create else 0)
        self._file = os.open(path, flags, 0o600)

    def close(self) -> None:
        os.close(self._file)

    def size(self) -> int:
        size = os.fstat(self._file).st_size
        return size if self._end is None else min(size, self._end)

    def first_offset(self) -> int:
        """Where the kept part begins: the cap leaves a hole before it."""
        try:
            return os.lseek(self._file, 0, os.SEEK_DATA)
        except OSError:
            return 0

    async def read(self, offset: int, end: int) -> LogChunk:
        """Return the next piece at or after `offset`, and before `end`."""
        start = offset
        while True:
            data = await self._read_at(start, max(min(CHUNK_BYTES, end - start), 0))
            # Checked after the read: if the cap has passed us, we may have read the hole's zeros.
            if (first := self.first_offset()) <= start:
                return LogChunk(start, data, dropped=start - offset)
            start = first

    async def offset_of_last_lines(self, lines: int) -> int:
        first, position = self.first_offset(), self.size()
        if lines == 0:
            return position
        position -= 1  # A newline at the very end closes the last line and starts none.
        while position > first:
            start = max(position - CHUNK_BYTES, first)
            block = await self._read_at(start, position - start)
            if (found := block.count(b"\n")) >= lines:
                return start + len(block.rsplit(b"\n", lines)[0]) + 1
            lines, position = lines - found, start
        return first

    async def _read_at(self, offset: int, count: int) -> bytes:
        """What is in the page cache is read at once. Only the disk is worth a thread."""
        buffer = bytearray(count)
        try:
            if os.preadv(self._file, [buffer], offset, os.RWF_NOWAIT) == count:
                await asyncio.sleep(0)  # A fast reader must not starve the other requests.
                return bytes(buffer)
        except OSError:
            pass
        # A copy of the descriptor, because ours may be closed while the thread still waits.
        return await asyncio.shield(
            asyncio.to_thread(_read_and_close, os.dup(self._file), offset, count)
        )


def _read_and_close(file: int, offset: int, count: int) -> bytes:
    try:
        return os.pread(file, count, offset)
    finally:
        os.close(file)
