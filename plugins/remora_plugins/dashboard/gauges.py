"""Measuring this machine and Ray's processes on it, under the names that the UI reads."""

import asyncio
import contextlib
import os
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import psutil

from remora.api import RayNode
from remora.api.provisional import find_raylet
from remora_plugins.dashboard.envelope import Json

# A rate is an average since the last sample, unless that was too long ago to say much of now.
_LONGEST_WINDOW_SECONDS = 30
_SHORTEST_WINDOW_SECONDS = 0.2


@dataclass(frozen=True)
class Sample:
    time: float
    cpu_seconds: float
    network_bytes: tuple[int, int]
    processes: dict[int, Json]


class Gauges:
    def __init__(self) -> None:
        self._last: Sample | None = None

    async def measure(
        self, node: RayNode, pids: Collection[int]
    ) -> tuple[Json, Json, dict[int, Json]]:
        """Return the figures of the machine, of the raylet, and of those processes that exist."""
        raylet = await asyncio.to_thread(find_raylet, node)
        # If Ray runs in another container, its process ids are those of strangers here.
        pids = [raylet, *pids] if raylet else []
        before = self._last
        if before is None or time.monotonic() - before.time > _LONGEST_WINDOW_SECONDS:
            before = await asyncio.to_thread(_sample, pids)
            await asyncio.sleep(_SHORTEST_WINDOW_SECONDS)
        self._last = now = await asyncio.to_thread(_sample, pids)
        processes = {pid: _with_cpu_percent(pid, before, now) for pid in now.processes}
        machine = await asyncio.to_thread(_machine, node, before, now)
        return machine, processes.get(raylet or 0, {}), processes


def _sample(pids: Collection[int]) -> Sample:
    processes = {}
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            processes[pid] = _process(psutil.Process(pid))
    cpu = psutil.cpu_times()
    cards = [card for name, card in psutil.net_io_counters(pernic=True).items() if name != "lo"]
    return Sample(
        time=time.monotonic(),
        cpu_seconds=cpu.user + cpu.nice + cpu.system + cpu.irq + cpu.softirq + cpu.steal,
        network_bytes=(sum(c.bytes_sent for c in cards), sum(c.bytes_recv for c in cards)),
        processes=processes,
    )


def _process(process: psutil.Process) -> Json:
    with process.oneshot():
        cpu, memory = process.cpu_times(), process.memory_info()
        return {
            "pid": process.pid,
            "createTime": process.create_time(),
            # A worker's title, or a program. A raylet's arguments hold the password of Redis, and
            # a driver's may hold the values of its variables.
            "cmdline": process.cmdline()[:1],
            "cpuTimes": {
                "user": cpu.user,
                "system": cpu.system,
                "childrenUser": cpu.children_user,
                "childrenSystem": cpu.children_system,
            },
            "memoryInfo": {"rss": memory.rss, "vms": memory.vms},
        }


def _with_cpu_percent(pid: int, before: Sample, now: Sample) -> Json:
    process, earlier = now.processes[pid], before.processes.get(pid)
    used, seconds = _cpu_seconds(process), time.time() - process["createTime"]
    if earlier and earlier["createTime"] == process["createTime"]:
        used, seconds = used - _cpu_seconds(earlier), now.time - before.time
    return process | {"cpuPercent": round(100 * used / max(seconds, _SHORTEST_WINDOW_SECONDS), 1)}


def _cpu_seconds(process: Json) -> float:
    return float(process["cpuTimes"]["user"] + process["cpuTimes"]["system"])


def _machine(node: RayNode, before: Sample, now: Sample) -> Json:
    seconds, cpus = now.time - before.time, os.cpu_count() or 1
    memory, load = psutil.virtual_memory(), os.getloadavg()
    traffic = zip(before.network_bytes, now.network_bytes, strict=True)
    disks = {}
    for place in ("/", str(Path(node.session_dir).parent)):
        with contextlib.suppress(OSError):
            disks[place] = psutil.disk_usage(place)._asdict()
    return {
        "now": time.time(),
        "cpu": round(min(100, 100 * (now.cpu_seconds - before.cpu_seconds) / seconds / cpus), 1),
        "cpus": [cpus, psutil.cpu_count(logical=False)],
        "mem": [memory.total, memory.available, memory.percent, memory.total - memory.available],
        "bootTime": psutil.boot_time(),
        "loadAvg": [load, [round(each / cpus, 2) for each in load]],
        "disk": disks,
        "network": now.network_bytes,
        # The sums fall when a network card goes away.
        "networkSpeed": [max(0, new - old) / seconds for old, new in traffic],
    }
