"""The process that shims are forked from, so that they share its pages and not the agent's.

Its standard input is a socket. Each message there carries another socket, on which a new shim is
to serve. The spawner exits when the agent does.
"""

import gc
import os
import signal
import socket
import sys

from remora.shim import linux
from remora.shim.requests import serve
from remora.shim.supervisor import STOP_REQUESTS


def main() -> None:
    linux.set_process_name(b"remora-spawner")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_REQUESTS)
    # A collection would write to every shared page, and a shim makes no cycles.
    gc.disable()
    agent = socket.socket(fileno=0)
    while channels := socket.recv_fds(agent, 1, 1)[1]:
        with socket.socket(fileno=channels[0]) as channel:
            channel.set_inheritable(False)
            _fork_shim(channel)


def _fork_shim(channel: socket.socket) -> None:
    spawner = os.getpid()
    try:
        shim = os.fork()
    except OSError as error:
        sys.exit(f"remora-spawner cannot fork: {error.strerror}.")
    if shim == 0:
        try:
            os.setsid()
            nothing = os.open(os.devnull, os.O_RDWR)
            for standard in (0, 1, 2):
                os.dup2(nothing, standard)
            serve(channel, spawner)
        finally:
            os._exit(0)
