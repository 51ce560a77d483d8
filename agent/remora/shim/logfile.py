"""Writing a tree's output to its log, within the cap and through a full disk."""

import contextlib
import os

from remora.shim import linux

# A multiple of the usual block sizes, so that what is freed is a hole and never zeros.
_FREE_STEP = 128 * 1024


class LogFile:
    def __init__(self, path: str, limit: int | None) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._limit = limit
        self._size = os.fstat(self._file).st_size
        self._freed = 0
        self._lost_since_notice = 0
        self.lost_bytes = 0

    def write(self, data: bytes) -> None:
        """Append what fits. The rest is counted, because the job must never block on its output."""
        if self._lost_since_notice:
            notice = b"\n[remora: %d bytes of output could not be written to disk]\n"
            if not self._append(notice % self._lost_since_notice):
                self._lost_since_notice = 0
        lost = len(data) if self._lost_since_notice else self._append(data)
        self._lost_since_notice += lost
        self.lost_bytes += lost
        self._enforce_limit()

    def close(self) -> None:
        with contextlib.suppress(OSError):  # NFS reports a full disk here, and closes all the same.
            os.close(self._file)

    def _append(self, data: bytes) -> int:
        """Return how many bytes were not written."""
        with contextlib.suppress(OSError):
            while data:
                written = os.write(self._file, data)
                self._size += written
                data = data[written:]
        return len(data)

    def _enforce_limit(self) -> None:
        if self._excess() > self._freed:
            size = os.fstat(self._file).st_size
            if size < self._size:  # Someone has truncated the file.
                self._freed = 0
            self._size = size
            if (excess := self._excess()) > self._freed:
                linux.free_start_of_file(self._file, excess)
                self._freed = excess

    def _excess(self) -> int:
        return (self._size - self._limit) // _FREE_STEP * _FREE_STEP if self._limit else 0
