"""What a tree inherits from its shim, and could change there, as `renice` does for a session."""

import contextlib
import os

_FILES = ("autogroup", "cgroup", "limits", "oom_score_adj")


class Inheritance:
    def __init__(self) -> None:
        self._files = []
        for name in _FILES:
            with contextlib.suppress(FileNotFoundError):  # Not every kernel has each.
                self._files.append(os.open(f"/proc/self/{name}", os.O_RDONLY))
        self._at_first = self._read()

    def has_changed(self) -> bool:
        return self._read() != self._at_first

    def _read(self) -> list[object]:
        return [
            os.getpriority(os.PRIO_PROCESS, 0),
            os.sched_getscheduler(0),
            os.sched_getaffinity(0),
            *(os.pread(file, 4096, 0) for file in self._files),
        ]
