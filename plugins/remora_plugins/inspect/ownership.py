"""Which of this node's processes are Ray's or a job's.

Ray's record of a process outlives it, its id is used again, and in another container the same id
is a stranger's. So ancestry decides.
"""

import asyncio
import contextlib
from collections.abc import Collection

import psutil

from remora.api import Agent, RayCluster, RayDriver, RayNode, Unavailable
from remora.api.provisional import find_raylet
from remora_plugins.inspect.memory_maps import has_ray, memory_maps

# A process's start is computed from the time of boot, which the kernel gives in whole seconds.
_CLOCK_SLACK_MS = 2000


class Ownership:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._last_raylet: tuple[str, psutil.Process] | None = None

    async def owned(self, cluster: RayCluster | None, pids: Collection[int]) -> set[int]:
        """Return those of `pids` that are Ray's or a job's."""
        ancestors = await asyncio.to_thread(lambda: {pid: _ancestors(pid) for pid in pids})
        shims = await asyncio.to_thread(self._agent.trees.roots)
        found = {pid for pid in pids if ancestors[pid] & shims}

        def add(*roots: int) -> bool:
            found.update(pid for pid in pids if pid in roots or ancestors[pid].intersection(roots))
            return found.issuperset(pids)

        # Ray is asked last, so that a job's own processes are found while its GCS is down.
        if cluster and not found.issuperset(pids):
            node = await _local_node(cluster)
            raylet = await asyncio.to_thread(self._raylet_of, node)
            # If the raylet is out of sight, Ray's process ids are those of another container.
            if raylet and not add(raylet):
                add(*await _drivers_on(cluster, node))
        return found

    async def raylet(self, cluster: RayCluster) -> int | None:
        return await asyncio.to_thread(self._raylet_of, await _local_node(cluster))

    def _raylet_of(self, node: RayNode) -> int | None:
        """Finding it takes a look at every process, and `job stack` asks once for each worker."""
        last = self._last_raylet
        if last and last[0] == node.id and last[1].is_running():
            return last[1].pid
        if pid := find_raylet(node):
            with contextlib.suppress(psutil.Error):
                self._last_raylet = node.id, psutil.Process(pid)
        return pid


def _ancestors(pid: int) -> set[int]:
    found: set[int] = set()
    with contextlib.suppress(psutil.Error):
        while (pid := psutil.Process(pid).ppid()) and pid not in found:
            found.add(pid)
    return found


async def _local_node(cluster: RayCluster) -> RayNode:
    if node := await cluster.local_node():
        return node
    raise Unavailable(f"The Ray cluster at {cluster.address} has no node on this machine.")


async def _drivers_on(cluster: RayCluster, node: RayNode) -> list[int]:
    here = [d for d in await cluster.drivers() if d.alive and d.node_ip == node.ip]
    return await asyncio.to_thread(lambda: [driver.pid for driver in here if _is_genuine(driver)])


def _is_genuine(driver: RayDriver) -> bool:
    """Ancestry says nothing of a driver. But it has loaded Ray, and is older than its record."""
    with contextlib.suppress(psutil.Error):
        started = psutil.Process(driver.pid).create_time() * 1000
        return started < driver.start_time + _CLOCK_SLACK_MS and has_ray(memory_maps(driver.pid))
    return False
