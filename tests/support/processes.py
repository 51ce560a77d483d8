"""Looking at, and ending, processes that a test has started."""

import contextlib
import itertools
import json
import os
import socket

import psutil

# Half a minute can pass before Ray binds a port, and a head dies if one has been taken by then.
# So these lie below the range that Linux hands out, and each pytest worker has its own.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS_FOR_EACH = 300
_FIRST_PORT = 20_000 + _WORKER % 40 * _PORTS_FOR_EACH
_ports = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + _PORTS_FOR_EACH))


def free_port():
    for port in itertools.islice(_ports, _PORTS_FOR_EACH):
        # Without SO_REUSEADDR, so a port whose connections are still closing is passed over too.
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("", port))
            return port
    raise AssertionError(f"the {_PORTS_FOR_EACH} ports from {_FIRST_PORT} are all in use")


def kill_tree(pid):
    """Kill a process that we started, and everything below it."""
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        root.suspend()
        for process in [*root.children(recursive=True), root]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def processes_with(variable, value):
    """Return the live processes whose environment has this variable."""
    found = psutil.process_iter(["environ"])
    return [process for process in found if (process.info["environ"] or {}).get(variable) == value]


def shim_pid(agent, uid, attempt=1):
    record = agent.state_dir / "trees" / f"{uid}-{attempt}"
    return json.loads(record.read_text().splitlines()[0])["pid"]


def until_exists(path):
    """Return shell text that waits for a file, which lets a test decide when a job goes on."""
    return f"until [ -e {path} ]; do sleep 0.02; done"
