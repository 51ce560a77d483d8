"""Looking at, and ending, processes that a test has started."""

import contextlib
import json
import socket

import psutil


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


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
