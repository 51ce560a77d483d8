"""Starts a Ray worker in the environment that its node's agent sets up.

This travels with the job and runs under Ray's interpreter, which may be as old as Python 3.8.
Its arguments are the command that Ray would run: first as text, and then as words.
"""

from __future__ import annotations

import base64
import fcntl
import json
import os
import runpy
import socket
import struct
import sys
import time
import types
import zlib
from typing import Any, NoReturn

# Long enough for an agent to restart, and shorter than the raylet waits for a worker.
_WAIT_FOR_AGENT_SECONDS = 20


def agents() -> list[str]:
    with open("/proc/net/unix", errors="replace") as table:
        names = {line.split()[-1] for line in table}
    return sorted("\0" + name[1:] for name in names if name.startswith("@remora-workers/"))


def ask(address: str, request: dict[str, Any]) -> dict[str, Any]:
    with socket.socket(socket.AF_UNIX) as agent:
        agent.connect(address)
        peer = agent.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        # Anyone can listen under this name, and we are about to run what it tells us to.
        if struct.unpack("iII", peer)[1] != os.geteuid():
            return {}
        agent.sendall(json.dumps(request).encode() + b"\n")
        for line in agent.makefile("rb"):
            reply: dict[str, Any] = json.loads(line)
            if "say" in reply:
                print(reply["say"], end="", file=sys.stderr, flush=True)
                continue
            if "lock" in reply:
                lock = os.open(reply["lock"], os.O_RDONLY)
                fcntl.flock(lock, fcntl.LOCK_SH)
                os.set_inheritable(lock, True)
            return reply
    return {}


def set_up(order: dict[str, Any]) -> dict[str, Any]:
    options = dict(word.partition("=")[::2] for word in sys.argv[2:])
    request = {
        "order": order,
        "node_id": options.get("--node-id") or os.environ.get("RAY_NODE_ID", ""),
        "env": {n: os.environ[n] for n in ("PATH", *order["variables"]) if n in os.environ},
    }
    for _ in range(_WAIT_FOR_AGENT_SECONDS * 2):
        for any_agent in (False, True):
            for address in agents():
                try:
                    reply = ask(address, {**request, "insist": any_agent})
                except (OSError, ValueError):
                    continue
                if "env" in reply or "error" in reply:
                    return reply
        time.sleep(0.5)
    return {
        "error": f"The job's {' and '.join(sorted(set(order['runtime_env']) - {'config'}))} needs "
        f"a Remora agent on {socket.gethostname()} that runs as the same user as Ray."
    }


def fail_tasks(problem: str) -> NoReturn:
    """Fail through the setup hook: if the worker just exited, Ray would restart it for ever."""

    def fail() -> None:
        raise RuntimeError(problem)

    module = sys.modules["remora_launcher"] = types.ModuleType("remora_launcher")
    vars(module)["set_up"] = fail
    os.environ["__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"] = "remora_launcher.set_up"
    del sys.argv[: script_position()]
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit(1)


def script_position() -> int:
    return next(n for n in range(2, len(sys.argv)) if sys.argv[n].endswith("/default_worker.py"))


def is_raylets_python(python: str) -> bool:
    """Tell the interpreter that the raylet names from one that the job or the task has chosen."""
    with open(f"/proc/{os.getppid()}/cmdline", errors="surrogateescape") as raylet:
        named = raylet.read().partition("--python_worker_command=")[2]
    return not named or named.startswith(f"{python} ")


def main() -> None:
    order = json.loads(zlib.decompress(base64.b64decode(os.environ.pop("REMORA_LAUNCHER_ORDER"))))
    command, program = sys.argv[1:3]
    # A task with a `pip` or `conda` of its own inherits us too, and Ray has activated that.
    active = os.environ.get("VIRTUAL_ENV", "") + os.environ.get("CONDA_PREFIX", "")
    if "/runtime_resources/" not in active:
        reply = set_up(order)
        if "error" in reply:
            fail_tasks(reply["error"])
        os.environ.update(reply["env"])
        if "PATH" in reply["env"] and script_position() == 3 and is_raylets_python(program):
            command = command.replace(program, order["py_executable"] or "python", 1)
    # As text, so that a `py_executable` is expanded with the variables that it has now.
    os.execvp("bash", ["bash", "-c", f"exec {command}"])


if __name__ == "__main__":
    main()
