"""Ending the processes of a tree whose shim is gone."""

import os
import signal
import time

from remora.shim import procfs

TREE_VARIABLE = "REMORA_TREE"
_GIVE_UP_SECONDS = 10


def kill_orphans(name: str, session: int, *, session_is_ours: bool) -> None:
    """Kill whatever carries the tree's name or is in its session, with their descendants.

    A session's number is its shim's process id, which a stranger may have by now. So it counts
    only if the shim was just seen alive, or if one of its members carries the name.
    """
    mark = f"{TREE_VARIABLE}={name}".encode()
    give_up = time.monotonic() + _GIVE_UP_SECONDS
    while time.monotonic() < give_up:
        living = [p for p in procfs.all_processes() if not p.dead and p.pid != os.getpid()]
        marked = [p for p in living if mark in procfs.read(f"/proc/{p.pid}/environ").split(b"\0")]
        session_is_ours = session_is_ours or any(p.session == session for p in marked)
        members = {*marked, *(p for p in living if session_is_ours and p.session == session)}
        if not members:
            return
        below = [child for member in members for child in procfs.descendants(member.pid)]
        for member in (*members, *below):
            procfs.send_signal(member.pid, signal.SIGKILL)
        time.sleep(0.01)
