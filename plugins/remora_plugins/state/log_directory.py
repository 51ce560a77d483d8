"""Ray's log directory on this node. Nothing outside it is listed or read, through a link either."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePath

from remora.api import BadRequest, NotFound

_CATEGORIES = {
    "worker_out": r"worker.*\.out$",
    "worker_err": r"worker.*\.err$",
    "core_worker": r"core-worker.*\.log$",
    "driver": r"core-driver.*\.log$",
    "raylet": r"raylet\.",
    "gcs_server": r"gcs_server\.",
    "autoscaler": r"(?<!log_)monitor",
    "agent": r"agent\.",
    "dashboard": r"dashboard\.",
}


class LogDirectory:
    """Its methods wait on the disk, so call them in a thread."""

    def __init__(self, path: Path) -> None:
        self._root = Path(os.path.realpath(path))

    def names(self, pattern: str) -> list[str]:
        """Return what matches a glob. The name of a directory ends in a slash."""
        parts = PurePath(pattern).parts
        if not parts or parts[0].startswith("/") or ".." in parts or "\0" in pattern:
            raise BadRequest("The glob must name something inside Ray's log directory.")
        try:
            paths = [path for path in self._root.glob(pattern) if self._resolve(path)]
        except (ValueError, OSError, RecursionError) as error:
            raise BadRequest(f"The glob cannot be used: {str(error)[:100]}.") from None
        names = (f"{p.relative_to(self._root)}{'/' if p.is_dir() else ''}" for p in paths)
        return [name for name in names if name.isprintable()]

    def file(self, name: str) -> Path:
        path = self._resolve(self._root / name)
        if path is None or not os.path.isfile(path) or not os.access(path, os.R_OK):
            raise NotFound(f"Ray's log directory has no readable file {name[:200]!r}.")
        return path

    def worker_file(self, suffix: str, *, worker_id: str = "*", pid: int | None = None) -> Path:
        # Process ids get reused, so several workers may have had this one.
        names = self.names(f"worker-{worker_id}-*{f'-{pid}' if pid else ''}.{suffix}")
        if not names:
            raise NotFound(f"This node has no log of the worker {pid or worker_id}.")
        return max(map(self.file, names), key=os.path.getmtime)

    def _resolve(self, path: Path) -> Path | None:
        try:
            real = Path(os.path.realpath(path, strict=True))
        except (OSError, ValueError):
            return None
        return real if real.is_relative_to(self._root) else None


def by_category(names: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name in sorted(names):
        matching = (kind for kind, pattern in _CATEGORIES.items() if re.search(pattern, name))
        found[next(matching, "internal")].append(name)
    return found
