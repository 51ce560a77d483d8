"""Ray's files of events on this node, which hold a line of JSON for each. These calls block."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from remora.api import NotFound
from remora.api.provisional import Listing, RayEvent, read_tail
from remora_plugins.state.log_directory import LogDirectory

_KEPT = 10_000
_ROTATE_BYTES = 4 * 2**20
_READ_BYTES = 5 * 2**20


def append(log_dir: Path, job_events: Sequence[RayEvent]) -> None:
    path = log_dir / "events" / "event_JOBS.log"
    path.parent.mkdir(exist_ok=True)
    # Ray lets every user write to its directories, so the name may have become a link or a pipe.
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(os.open(path, flags, 0o644), "ab") as file:
        file.write(msgspec.json.Encoder().encode_lines(job_events))
        if file.tell() > _ROTATE_BYTES:
            path.replace(path.with_suffix(".1.log"))


def read(log_dir: Path) -> Listing[RayEvent]:
    if not os.access(log_dir, os.R_OK | os.X_OK):
        raise NotFound(f"The agent cannot read Ray's log directory, {log_dir}.")
    directory = LogDirectory(log_dir)
    found: Listing[RayEvent] = Listing([])
    for name in directory.names("events/event_*.log"):
        try:
            events = list(_parse(read_tail(directory.file(name), _READ_BYTES)))
        except NotFound:
            if (log_dir / name).is_file():  # Otherwise it has just been rotated.
                raise NotFound(f"The agent cannot read Ray's file {name}.") from None
            continue
        found = newest([*found.rows, *events], found.truncated) if events else found
    return found


def _parse(text: str) -> Iterator[RayEvent]:
    """A line that is cut, as the first and the last may be, is passed over."""
    for line in text.split("\n"):
        with contextlib.suppress(msgspec.MsgspecError):
            fields = msgspec.json.decode(line, type=dict[str, Any])
            # Ray's C++ has names of its own for these two, and escapes line breaks twice.
            fields.setdefault("source_hostname", fields.get("host_name", ""))
            fields.setdefault("source_pid", fields.get("pid", 0))
            fields["message"] = str(fields.get("message", "")).replace("\\n", "\n")
            yield msgspec.convert(fields, RayEvent, strict=False)


def newest(events: Iterable[RayEvent], truncated: int) -> Listing[RayEvent]:
    """Nodes on one machine share their files, so an event may come several times."""
    unique = sorted({e.event_id: e for e in events}.values(), key=lambda event: event.timestamp)
    return Listing(unique[-_KEPT:], truncated=truncated + max(len(unique) - _KEPT, 0))
