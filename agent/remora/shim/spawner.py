"""The process that shims are forked from, so that they share its pages and not the agent's.

It reads one request per line on standard input, and exits when the agent does. For each, a line
on standard output gives the record's path and, if there is no record, the reason.
"""

import gc
import json
import os
import signal
import sys

from remora.shim import linux, record
from remora.shim.supervisor import STOP_REQUESTS, Spec, supervise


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
    for line in sys.stdin.buffer:
        if not line.endswith(b"\n"):
            return
        spec = Spec()
        vars(spec).update(json.loads(line))
        try:
            forked = os.fork() == 0
        except OSError as error:
            _reply(spec, error)
            continue
        if forked:
            try:
                _become_shim(spec, launch_lock)
            finally:
                os._exit(0)


def _become_shim(spec: Spec, launch_lock: int) -> None:
    os.setsid()
    linux.set_process_name(b"remora-shim")
    try:
        record_file = record.claim(spec.record)
    except OSError as error:
        _reply(spec, error)
        return
    _reply(spec, None)
    os.close(launch_lock)
    nothing = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):
        os.dup2(nothing, standard)
    if record_file is not None:
        supervise(spec, record_file)


def _reply(spec: Spec, error: OSError | None) -> None:
    try:
        os.write(1, json.dumps([spec.record, error and error.errno]).encode() + b"\n")
    except BrokenPipeError:
        pass  # The agent has died. The next one finds the record.
