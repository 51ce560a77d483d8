"""What a process has loaded."""

import re
from pathlib import Path

_PYTHON = re.compile(rb"/(?:lib)?python[0-9.]*[dmt]*(?:\.so[0-9.]*)?(?: \(deleted\))?$", re.M)


def memory_maps(pid: int) -> bytes:
    """Return nothing if they are not ours to read."""
    try:
        return Path(f"/proc/{pid}/maps").read_bytes()
    except OSError:
        return b""


def has_python(maps: bytes) -> bool:
    return bool(_PYTHON.search(maps))


def has_ray(maps: bytes) -> bool:
    return b"/ray/_raylet" in maps
