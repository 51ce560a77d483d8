"""This node's processes: which belong to Ray or to a job, and what they are doing."""

import asyncio
import contextlib
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import psutil

from remora.api import Agent, RayCluster, Unavailable, redact_urls
from remora.api.provisional import JobProcess, find_raylet

MOST_PER_NODE = 400

_SAMPLE_SECONDS = 0.5
_LONGEST_COMMAND = 300
# A process's start is computed from the time of boot, which the kernel gives in whole seconds.
_CLOCK_SLACK_MS = 2000
_PYTHON = re.compile(rb"/(?:lib)?python[0-9.]*[dmt]*(?:\.so[0-9.]*)?(?: \(deleted\))?$", re.M)


class ProcessTable:
    """Each process's parent and children, at one moment. Making one blocks."""

    def __init__(self) -> None:
        self.parents: dict[int, int] = {}
        self.children: dict[int, list[int]] = defaultdict(list)
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error):
                self.parents[pid] = psutil.Process(pid).ppid()
                self.children[self.parents[pid]].append(pid)

    def subtree(self, pid: int) -> Iterator[int]:
        """Yield a process and all below it, each before its children."""
        waiting = [pid]
        while waiting:
            yield (pid := waiting.pop())
            waiting += reversed(self.children[pid])


async def of_tree(agent: Agent, root: int) -> list[JobProcess]:
    table = await asyncio.to_thread(ProcessTable)
    return await _measure(agent, table, dict.fromkeys(table.children[root], "entrypoint"))


async def of_ray_jobs(
    agent: Agent, cluster: RayCluster | None, job_ids: Collection[str], pids: Collection[int]
) -> list[JobProcess]:
    """Return those of `pids` that are Ray's, and the jobs' other workers that are not idle."""
    raylet = await _raylet(cluster)
    table = await asyncio.to_thread(ProcessTable)
    workers = table.children[raylet] if raylet else []
    busy = await asyncio.to_thread(lambda: [pid for pid in workers if _works_for(pid, job_ids)])
    named = await belonging(agent, cluster, pids)
    return await _measure(agent, table, dict.fromkeys([*sorted(named), *busy], "worker"))


async def belonging(agent: Agent, cluster: RayCluster | None, pids: Collection[int]) -> set[int]:
    """Return those of `pids` that are Ray's or a job's.

    Ray's record of a process outlives it, and its id is used again. So ancestry decides.
    """
    table = await asyncio.to_thread(ProcessTable)
    found: set[int] = set()

    def add(*roots: int | None) -> bool:
        found.update(pid for root in roots if root for pid in table.subtree(root) if pid in pids)
        return found.issuperset(pids)

    shims = await asyncio.to_thread(agent.trees.roots)
    all_in_jobs = add(*(first for shim in shims for first in table.children[shim]))
    # Ray is asked last, so that a job's own processes are found while its GCS is down.
    if cluster and not all_in_jobs and not add(await _raylet(cluster)):
        add(*await _plain_drivers(cluster))
    return found


async def _raylet(cluster: RayCluster | None) -> int | None:
    node = await cluster.local_node() if cluster else None
    return await asyncio.to_thread(find_raylet, node) if node else None


async def _plain_drivers(cluster: RayCluster) -> list[int]:
    node = await cluster.local_node()
    if node is None:
        raise Unavailable(f"The Ray cluster at {cluster.address} has no node on this machine.")
    here = [d for d in await cluster.drivers() if d.alive and d.node_ip == node.ip]
    return await asyncio.to_thread(lambda: [d.pid for d in here if _is_driver(d.pid, d.start_time)])


def _is_driver(pid: int, connected: int) -> bool:
    """Ancestry says nothing of a driver. But it has loaded Ray, and is older than its record."""
    with contextlib.suppress(psutil.Error):
        maps = _memory_maps(pid)
        in_time = psutil.Process(pid).create_time() * 1000 < connected + _CLOCK_SLACK_MS
        return in_time and (maps is None or _has_ray(maps))
    return False


def _works_for(pid: int, job_ids: Collection[str]) -> bool:
    """This also finds a worker that has not told Ray of itself yet."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        idle = " ".join(process.cmdline()).startswith("ray::IDLE")
        return not idle and process.environ().get("RAY_JOB_ID") in job_ids
    return False


async def _measure(agent: Agent, table: ProcessTable, roles: Mapping[int, str]) -> list[JobProcess]:
    """Describe some processes, and all below them."""
    pids = list(dict.fromkeys(pid for top in roles for pid in table.subtree(top)))[:MOST_PER_NODE]

    def begin() -> list[tuple[psutil.Process, float, float]]:
        begun = []
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                begun.append((process, _cpu_seconds(process), time.monotonic()))
        return begun

    def finish() -> list[JobProcess]:
        described = []
        for process, used, since in begun:
            with contextlib.suppress(psutil.Error), process.oneshot():
                percent = 100 * (_cpu_seconds(process) - used) / (time.monotonic() - since)
                described.append(_describe(agent, process, roles.get(process.pid), percent))
        return described

    if begun := await asyncio.to_thread(begin):
        await asyncio.sleep(_SAMPLE_SECONDS)
    return await asyncio.to_thread(finish)


def _describe(agent: Agent, process: psutil.Process, role: str | None, cpu: float) -> JobProcess:
    name, maps = _text(process.name()), _memory_maps(process.pid)
    command = _text(" ".join(" ".join(process.cmdline()).split()))
    return JobProcess(
        node=agent.node_name,
        agent_id=agent.id,
        pid=process.pid,
        parent=process.ppid(),
        role=role or "child",
        name=name,
        command=redact_urls(command)[:_LONGEST_COMMAND] or name,
        state=process.status(),
        cpu_percent=round(cpu, 1),
        cpu_seconds=round(_cpu_seconds(process), 2),
        memory_bytes=process.memory_info().rss,
        start_time=int(process.create_time() * 1000),
        python=name.startswith(("python", "ray::")) or bool(_PYTHON.search(maps or b"")),
        imports_ray=_has_ray(maps or b""),
    )


def _cpu_seconds(process: psutil.Process) -> float:
    """With that of its ended children, or a script of short commands would look idle."""
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system


def _memory_maps(pid: int) -> bytes | None:
    """Return None if they are not ours to read."""
    try:
        return Path(f"/proc/{pid}/maps").read_bytes()
    except OSError:
        return None


def _has_ray(maps: bytes) -> bool:
    return b"/ray/_raylet" in maps


def _text(raw: str) -> str:
    return raw.encode(errors="surrogateescape").decode(errors="replace")
