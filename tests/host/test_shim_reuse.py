"""A shim serves one short tree after another, and none of them feels the one before."""

import asyncio
import contextlib
import fcntl
import itertools
import os
import sys
from pathlib import Path

import psutil
import pytest

from remora.api import TreeSpec
from remora.host.processes import shim_pool
from remora.host.processes.trees import ShimTrees
from remora.host.processes.watcher import Watcher
from remora.testing import eventually
from support.processes import until_exists


class Scene:
    def __init__(self, trees, directory):
        self.trees, self.directory = trees, directory
        self.names = []
        self._numbers = itertools.count()

    async def start(self, command, directory=None, **env):
        self.names.append(name := f"tree-{next(self._numbers)}")
        spec = TreeSpec(
            name=name,
            argv=["/bin/sh", "-c", command],
            env={"PATH": os.environ["PATH"], **env},
            directory=directory or self.directory,
            log=self.directory / "log",
        )
        return await self.trees.start(spec)

    async def run(self, command):
        """Return a tree that has ended, its exit, and its shim."""
        tree = await self.start(f"echo $PPID >shim; {command}")
        ended = await tree.wait()
        return tree, ended, psutil.Process(int((self.directory / "shim").read_text()))


@pytest.fixture
async def scene(tmp_path, monkeypatch):
    monkeypatch.setattr(shim_pool, "_TRIM_SECONDS", 600)  # However slow the machine is.
    with contextlib.closing(Watcher()) as watcher:
        scene = Scene(ShimTrees(tmp_path / "trees", watcher), tmp_path)
        await scene.trees.open()
        yield scene
        await asyncio.gather(*map(scene.trees.remove, scene.names))
        await scene.trees.close()


async def test_a_late_stop_does_not_reach_the_next_tree(scene):
    first, _, shim = await scene.run("true")
    held_by_another = scene.trees.find("tree-0")
    await scene.trees.remove("tree-0")
    shim.terminate()

    second = await scene.start(until_exists("go"))
    first.stop()
    held_by_another.stop()

    assert (second.root, first.root) == (shim.pid, None)
    (scene.directory / "go").touch()
    ended = await second.wait()
    assert (ended.cause, ended.code) == ("exited", 0)


async def test_each_tree_has_its_own_usage(scene):
    hog = "import time\nbig = b'x' * 200_000_000\nwhile time.process_time() < 0.5: pass"
    first, heavy, shim = await scene.run(f'{sys.executable} -c "{hog}"')

    second = await scene.start("exec sleep 999")
    assert second.root == shim.pid
    assert second.usage().cpu_seconds < 0.25
    assert first.usage().peak_memory_bytes == 0
    second.stop()

    light = await second.wait()
    assert light.usage.cpu_seconds < 0.25 < heavy.usage.cpu_seconds
    assert light.usage.peak_memory_bytes < 100_000_000 < heavy.usage.peak_memory_bytes


async def test_a_shim_keeps_nothing_of_its_trees_and_gives_them_nothing_of_its_own(scene):
    _, _, shim = await scene.run("true")
    await eventually(lambda: shim.name() == "remora-spare")
    descriptors = shim.num_fds()

    failed = await scene.start("true", directory=scene.directory / "missing")
    assert (await failed.wait()).cause == "not_started"
    # More than the socket takes at once.
    large = await scene.start("exit ${#A}", A="abc", **dict.fromkeys("BCDE", "x" * 100_000))
    assert (await large.wait()).code == 3
    _, _, same = await scene.run("ls /proc/self/fd")

    assert same == shim
    assert shim.cwd() == "/"
    assert (scene.directory / "log").read_text().split() == ["0", "1", "2", "3"]  # 3 is ls's own.
    await eventually(lambda: shim.num_fds() == descriptors)


@pytest.mark.parametrize(
    "change",
    ["renice -n 7 -p $PPID", "prlimit -p $PPID -n64", "echo 900 >/proc/$PPID/oom_score_adj"],
)
async def test_a_shim_that_a_tree_has_changed_serves_no_other(scene, change):
    show = "echo $(nice) $(ulimit -n) $(cat /proc/self/oom_score_adj)"

    for command in (show, f"{change} && exit 3", show):
        ended = await (await scene.start(command)).wait()
        assert ended.code == (0 if command == show else 3)

    before, *_, after = (scene.directory / "log").read_text().splitlines()
    assert after == before


async def test_a_lost_shim_fails_only_its_present_tree(scene):
    first, _, shim = await scene.run("exit 3")
    second = await scene.start("env -i sleep 999 & wait")
    await eventually(lambda: len(shim.children(recursive=True)) == 2)
    members = shim.children(recursive=True)

    shim.kill()

    assert (await second.wait()).cause == "shim_lost"
    assert (await first.wait()).code == 3
    await eventually(lambda: not any(member.is_running() for member in members))


async def test_dead_spares_cost_no_tree_and_running_trees_few_descriptors(scene):
    before = psutil.Process().num_fds()
    trees = await asyncio.gather(*(scene.start("exec sleep 999") for _ in range(60)))
    assert psutil.Process().num_fds() - before < 40
    shims = [psutil.Process(tree.root) for tree in trees]
    await asyncio.gather(*map(scene.trees.remove, scene.names))

    for shim in shims:
        with contextlib.suppress(psutil.NoSuchProcess):
            shim.kill()

    assert (await scene.run("exit 5"))[1].code == 5


async def test_the_next_agent_waits_for_a_request_that_a_spare_has_not_read(agent, tmp_path):
    await agent.run("true")
    [spawner] = psutil.Process(agent.pid).children()
    await eventually(lambda: [shim.name() for shim in spawner.children()] == ["remora-spare"])
    [spare] = spawner.children()
    spare.suspend()
    id = await agent.submit(f"echo ran >>{tmp_path}/ran")
    await eventually(lambda: requests_waiting_for(spare))
    await agent.kill()

    with (agent.state_dir / "trees" / ".launching").open() as lock, pytest.raises(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    spare.resume()
    await agent.start()

    await agent.wait_until(id, "SUCCEEDED")
    assert (tmp_path / "ran").read_text() == "ran\n"


def requests_waiting_for(shim):
    """The kernel counts the descriptors that wait in a socket, and each request has one."""
    details = Path(f"/proc/{shim.pid}/fdinfo").iterdir()
    return any("scm_fds: 1" in each.read_text() for each in details)
