"""The process that shims are forked from, so that they share its pages and not the agent's.

It keeps one spare shim forked, which reads the next request from standard input: four bytes of
length, then JSON. For each, a line on standard output gives the record's path and, if there is
no record, the error number. Spawner and spare exit when the agent does.
"""

import gc
import json
import os
import select
import signal
import sys

from remora.shim import linux, record
from remora.shim.supervisor import STOP_REQUESTS, Spec, supervise

_HEAD_START_SECONDS = 0.003


def main() -> None:
    # Held by us and by each shim until it has a record. The next agent waits for this lock,
    # and then knows of every tree that this agent asked for.
    launch_lock = int(sys.argv[2])
    linux.set_process_name(b"remora-spawner")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_REQUESTS)
    # A collection would write to every shared page, and a shim makes no cycles.
    gc.disable()
    while True:
        used, tell_used = os.pipe()
        try:
            spare = os.fork()
        except OSError as error:
            sys.exit(f"remora-spawner cannot fork: {error.strerror}.")
        if spare == 0:
            try:
                os.close(used)
                _be_a_shim(tell_used, launch_lock)
            finally:
                os._exit(0)
        os.close(tell_used)
        # Silence means that the agent is gone, or that the spare died with half a request.
        if not os.read(used, 1):
            return
        os.close(used)
        # A fork would compete with the job that is starting, so it waits, unless another job does.
        select.select([sys.stdin], [], [], _HEAD_START_SECONDS)


def _be_a_shim(tell_used: int, launch_lock: int) -> None:
    spawner = os.getppid()
    os.setsid()
    linux.set_process_name(b"remora-spare")
    start = record.start_of_this_process()
    spec = Spec()
    vars(spec).update(json.loads(_read(int.from_bytes(_read(4), "big"))))
    linux.set_process_name(b"remora-shim")
    record_file = error = None
    try:
        record_file = record.claim(spec.record, start)
    except OSError as refusal:
        error = refusal.errno
    _tell(tell_used, b"!")
    _tell(1, json.dumps([spec.record, error]).encode() + b"\n")
    os.close(tell_used)
    os.close(launch_lock)
    nothing = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):
        os.dup2(nothing, standard)
    if record_file is not None:
        supervise(spec, record_file)
        # While the spawner lives so does the agent, which is syncing the exit to its journal.
        if os.getppid() != spawner:
            os.fsync(record_file)


def _read(count: int) -> bytes:
    """Read no further than asked, because the rest is the next shim's."""
    data = b""
    while len(data) < count:
        more = os.read(0, count - len(data))
        if not more:
            raise EOFError
        data += more
    return data


def _tell(pipe: int, message: bytes) -> None:
    try:
        os.write(pipe, message)
    except BrokenPipeError:
        pass  # The listener has died. The next agent finds the record.
