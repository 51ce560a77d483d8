"""Real processes, and a cluster whose records name the wrong ones, as from another container."""

import contextlib
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from remora.api import now_ms
from remora_plugins.inspect import memory_maps, ownership
from remora_plugins.inspect.ownership import Ownership
from support.processes import kill_tree

NODE = SimpleNamespace(id="ab", ip="10.0.0.1", name="head", session_dir="/nowhere")
# Takes a name, maps a file, and prints the process id of a child.
SCRIPT = """
import mmap, subprocess, sys
open("/proc/self/comm", "w").write(sys.argv[1])
with open(sys.argv[2], "r+b") as file, mmap.mmap(file.fileno(), 0):
    child = subprocess.Popen(["sleep", "3600"])
    print(child.pid, flush=True)
    child.wait()
"""


@pytest.fixture
def start(tmp_path):
    """Starts a process with a child, and returns both ids."""
    (tmp_path / "ray").mkdir()
    with contextlib.ExitStack() as stack:

        def start(name, *flags, loads="other.so"):
            (tmp_path / loads).write_text("x")
            command = [sys.executable, "-c", SCRIPT, name, tmp_path / loads, *flags]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(kill_tree, process.pid)
            return {"pid": process.pid, "child": int(process.stdout.readline())}

        yield start


@pytest.fixture
def owners():
    return Ownership(SimpleNamespace(trees=SimpleNamespace(roots=set)))


def cluster_with(*driver_pids):
    async def local_node():
        return NODE

    async def drivers():
        record = {"alive": True, "node_ip": NODE.ip, "start_time": now_ms()}
        return [SimpleNamespace(pid=pid, **record) for pid in driver_pids]

    return SimpleNamespace(local_node=local_node, drivers=drivers)


async def test_a_drivers_id_counts_only_for_a_process_that_is_seen_to_be_rays(
    start, owners, monkeypatch
):
    driver, stranger = start("driver", loads="ray/_raylet.so"), start("stranger")
    cluster = cluster_with(driver["pid"], stranger["pid"])
    pids = [*driver.values(), *stranger.values()]
    assert await owners.owned(cluster, pids) == set()

    start("raylet", f"--node_id={NODE.id}")
    assert await owners.owned(cluster, pids) == set(driver.values())

    def forbidden(path):
        raise PermissionError(path)

    # As for another user's process; root may read them all.
    monkeypatch.setattr(memory_maps, "Path", forbidden)
    assert await owners.owned(cluster, pids) == set()


async def test_all_processes_are_searched_only_once_for_each_raylet(start, owners, monkeypatch):
    searches, find_raylet = [], ownership.find_raylet
    monkeypatch.setattr(ownership, "find_raylet", lambda n: searches.append(n) or find_raylet(n))
    first, cluster = start("raylet", f"--node_id={NODE.id}"), cluster_with()
    for pid in first.values():
        assert await owners.owned(cluster, [pid]) == {pid}
    assert len(searches) == 1

    ended = psutil.Process(first["pid"])
    kill_tree(ended.pid)
    ended.wait()
    second = start("raylet", f"--node_id={NODE.id}")
    assert await owners.owned(cluster, [second["child"]]) == {second["child"]}
