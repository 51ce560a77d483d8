"""This node's processes: what those of a job are doing."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import psutil

from remora.api import Agent, NotFound, RayCluster, redact_urls
from remora.api.provisional import JobProcess, on_first_use
from remora_plugins.inspect.memory_maps import has_python, has_ray, memory_maps
from remora_plugins.inspect.ownership import Ownership

MOST_PER_NODE = 400

_SAMPLE_SECONDS = 0.5
_LONGEST_COMMAND = 300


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
    agent: Agent, cluster: RayCluster, job_ids: Collection[str], pids: Collection[int]
) -> list[JobProcess]:
    """Return those of `pids` that are Ray's, and the jobs' other workers that are not idle."""
    ownership = on_first_use(agent, Ownership)
    raylet = await ownership.raylet(cluster)
    if raylet is None:
        raise NotFound("Its agent does not see Ray's processes, which may be in another container.")
    table = await asyncio.to_thread(ProcessTable)
    workers = table.children[raylet]
    busy = await asyncio.to_thread(lambda: [pid for pid in workers if _works_for(pid, job_ids)])
    named = await ownership.owned(cluster, pids)
    return await _measure(agent, table, dict.fromkeys([*sorted(named), *busy], "worker"))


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
    name, maps = _text(process.name()), memory_maps(process.pid)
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
        python=name.startswith(("python", "ray::")) or has_python(maps),
        imports_ray=has_ray(maps),
    )


def _cpu_seconds(process: psutil.Process) -> float:
    """With that of its ended children, or a script of short commands would look idle."""
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system


def _text(raw: str) -> str:
    return raw.encode(errors="surrogateescape").decode(errors="replace")
