"""The end of a log, for a message that says why a process failed."""

import os
from pathlib import Path


def read_tail(log: Path, max_bytes: int) -> str:
    """Return the last bytes of a file as text, which is empty if the file cannot be read."""
    try:
        with log.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - max_bytes, 0))
            return file.read(max_bytes).decode(errors="replace")
    except OSError:
        return ""
