"""The helper: a Ray driver that calls the functions which the agent names, each in a thread.

This runs under the node's Ray interpreter, which may be Python 3.8 and has no Remora.
Requests and replies are lines of JSON on an inherited socket.
"""

from __future__ import annotations

import ctypes
import functools
import json
import os
import re
import signal
import socket
import sys
import threading
import traceback
import types
from typing import Any, Callable

NAMESPACE = "_ray_internal_remora"
_PR_SET_PDEATHSIG = 1
_CONNECTING = 0
_LONGEST_MESSAGE = 2000
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._sending = threading.Lock()
        self._loading = threading.Lock()

    def serve(self) -> None:
        try:
            for line in self._socket.makefile("rb"):
                id, *request = json.loads(line)
                work = functools.partial(self._call, *request)
                threading.Thread(target=self.answer, args=(id, work), daemon=True).start()
        finally:
            # Not `sys.exit`: Ray's exit handlers wait for a cluster that may be gone.
            os._exit(0)

    def answer(self, id: int, work: Callable[[], object]) -> None:
        try:
            reply = json.dumps({"id": id, "result": _finite(work())})
        except BaseException as error:
            reply = json.dumps({"id": id, **_describe(error)})
        with self._sending:
            self._socket.sendall(reply.encode() + b"\n")

    def _call(self, script: str, function: str, arguments: dict[str, Any]) -> object:
        with self._loading:
            module = _load(script)
        return getattr(module, function)(**arguments)


@functools.lru_cache(maxsize=None)
def _load(path: str) -> types.ModuleType:
    """Left out of `sys.modules`, so that Ray sends workers a task's code and not just its name."""
    module = types.ModuleType("remora_bridge_script")
    module.__file__ = path
    with open(path, "rb") as source:
        exec(compile(source.read(), path, "exec", dont_inherit=True), vars(module))
    return module


def _finite(value: object) -> object:
    """JSON has no NaN or infinity, so they become null."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)


def _describe(error: BaseException) -> dict[str, str]:
    ray_errors = getattr(sys.modules.get("ray.exceptions"), "RayError", ())
    message = _COLOUR.sub("", str(error)).strip()[-_LONGEST_MESSAGE:]
    if isinstance(error, (ray_errors, ConnectionError, TimeoutError)):
        kind = "unavailable"
    elif isinstance(error, ImportError):
        kind = "missing"
    elif isinstance(error, ValueError):
        kind = "invalid"
    else:
        traceback.print_exc()
        kind, message = "crash", f"{type(error).__name__}: {message}"
    return {"error": kind, "message": message.encode(errors="replace").decode()}


def _connect(address: str, node_ip: str) -> None:
    try:
        import ray
    except ImportError as error:
        advice = "install the cluster's Ray there, or set ray_python"
        raise ImportError(f"{sys.executable} cannot import Ray ({error}); {advice}.") from None
    ray.init(
        address,
        namespace=NAMESPACE,
        log_to_driver=False,
        logging_level="error",
        _node_ip_address=node_ip,
    )


def main(descriptor: str, address: str, node_ip: str) -> None:
    # The closing socket would end us too, but not while we are stopped or stuck in Ray's C++.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # Ray would put this directory on its workers' import path, ahead of the user's modules.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]

    channel = Channel(int(descriptor))
    serving = threading.Thread(target=channel.serve, daemon=True)
    serving.start()
    channel.answer(_CONNECTING, lambda: _connect(address, node_ip))
    serving.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
