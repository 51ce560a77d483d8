"""One shim's life: a tree for each request of the agent, until that closes their socket.

A request is four bytes of length, then JSON. The reply is one byte: 0 if the shim has created the
tree's record, or else the error number. The agent sends the next request only after it has read
the last tree's exit.
"""

import contextlib
import json
import os
import socket

from remora.shim import linux, record
from remora.shim.inheritance import Inheritance
from remora.shim.supervisor import Spec, listen_for_signals, supervise


def serve(agent: socket.socket, spawner: int) -> None:
    linux.set_process_name(b"remora-spare")
    identity = record.start_of_this_process()
    signals = listen_for_signals()
    inheritance = Inheritance()
    while request := _receive(agent):
        spec, launch_lock = request
        linux.set_process_name(b"remora-shim")
        # The new tree has no record yet, so any signal so far was meant for an earlier one.
        with contextlib.suppress(BlockingIOError):
            while os.read(signals, 4096):
                pass
        record_file, error = None, 0
        try:
            record_file = record.claim(spec.record, identity)
        except OSError as refusal:
            error = refusal.errno or 0
        os.close(launch_lock)
        with contextlib.suppress(ConnectionError):  # The next agent finds the record.
            agent.send(bytes([error]))
        if record_file is None:
            return
        supervise(spec, record_file, signals)
        # While the spawner lives so does the agent, which is syncing the exit to its journal.
        if os.getppid() != spawner:
            os.fsync(record_file)
        os.close(record_file)
        if inheritance.has_changed():
            return
        linux.set_process_name(b"remora-spare")


def _receive(agent: socket.socket) -> tuple[Spec, int] | None:
    """Return the next request, and the lock that comes with it.

    The next agent waits for that lock, and then knows of every tree that this agent asked for.
    """
    header, locks, _, _ = socket.recv_fds(agent, 4, 1)
    if not locks:
        return None
    length = int.from_bytes(header, "big")
    body = b""
    while len(body) < length:
        if not (more := agent.recv(length - len(body))):
            return None
        body += more
    spec = Spec()
    vars(spec).update(json.loads(body))
    return spec, locks[0]
