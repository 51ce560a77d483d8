"""A tree's record: the one file through which a shim talks to any agent, present or future.

It holds a line of JSON for the start, and a second one for the exit. The second fits in the
disk block that the first has taken, so a full disk does not lose an exit code.
"""

import json
import os
import time

from remora.shim import procfs

FORMAT = 1


def start_of_this_process() -> dict[str, object]:
    """Return what tells this process from any other that has had, or will have, its id."""
    me = procfs.process(os.getpid())
    assert me
    return {"pid": me.pid, "start_ticks": me.start_ticks, "boot": procfs.boot_id()}


def claim(path: str, start: dict[str, object]) -> int:
    """Create the record and return it open. Raise FileExistsError if the tree has one."""
    times = os.times()
    earlier_cpu_seconds = round(times.children_user + times.children_system, 3)
    draft = f"{path}.{os.getpid()}.draft"
    record = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    try:
        append(record, format=FORMAT, **start, earlier_cpu_seconds=earlier_cpu_seconds)
        # A link is exclusive, and shows readers the whole line or no file at all.
        os.link(draft, path)
    finally:
        os.unlink(draft)
    return record


def append(record: int, **fields: object) -> None:
    fields["time"] = time.time_ns() // 1_000_000
    os.write(record, json.dumps(fields).encode() + b"\n")
