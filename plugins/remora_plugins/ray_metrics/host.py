"""`ray_node_*`: the machine's CPUs, memory, disks and network. This blocks."""

import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from remora.api import Metric

Figure = tuple[str, float, str]

_CGROUP = Path("/sys/fs/cgroup")
# For versions 2 and 1: the directory, its files of use and limit, and the prefix in memory.stat.
_CGROUP_LAYOUTS = (
    (_CGROUP, "memory.current", "memory.max", ""),
    (_CGROUP / "memory", "memory.usage_in_bytes", "memory.limit_in_bytes", "total_"),
)
# The names of each total and of its rate, and what is counted.
_TOTALS = (
    ("disk_io_read", "disk_io_read_speed", "Bytes read from disks"),
    ("disk_io_write", "disk_io_write_speed", "Bytes written to disks"),
    ("disk_io_read_count", "disk_read_iops", "Reads from disks"),
    ("disk_io_write_count", "disk_write_iops", "Writes to disks"),
    ("network_sent", "network_send_speed", "Bytes sent over Ethernet"),
    ("network_received", "network_receive_speed", "Bytes received over Ethernet"),
)


class _Sample(NamedTuple):
    time: float
    busy: float
    idle: float
    totals: tuple[int, ...]


class Host:
    def __init__(self) -> None:
        self._last = _sample()

    def measure(self, labels: Mapping[str, str]) -> list[Metric]:
        figures = [*self._activity(), *_memory(), *_disk()]
        return [Metric(f"ray_node_{name}", n, help, labels=labels) for name, n, help in figures]

    def _activity(self) -> Iterator[Figure]:
        last, self._last = self._last, _sample()
        now = self._last
        busy, idle = max(now.busy - last.busy, 0), max(now.idle - last.idle, 0)
        yield "cpu_count", os.cpu_count() or 1, "Logical CPUs."
        yield "cpu_utilization", busy and 100 * busy / (busy + idle), "Percent of all CPUs busy."
        for (total, rate, what), before, after in zip(
            _TOTALS, last.totals, now.totals, strict=True
        ):
            yield total, after, f"{what} since the boot."
            yield rate, max(after - before, 0) / (now.time - last.time), f"{what} per second."


def _sample() -> _Sample:
    cpu, disk = psutil.cpu_times(), psutil.disk_io_counters(nowrap=False)
    cards = psutil.net_io_counters(pernic=True, nowrap=False)
    # As in Ray. Bridges and tunnels would count the same traffic again.
    ethernet = [card for name, card in cards.items() if name.startswith("e")]
    io = (disk.read_bytes, disk.write_bytes, disk.read_count, disk.write_count) if disk else [0] * 4
    network = sum(card.bytes_sent for card in ethernet), sum(card.bytes_recv for card in ethernet)
    busy = cpu.user + cpu.nice + cpu.system + cpu.irq + cpu.softirq + cpu.steal
    return _Sample(time.monotonic(), busy, cpu.idle + cpu.iowait, (*io, *network))


def _memory() -> Iterator[Figure]:
    host = psutil.virtual_memory()
    used, total = host.total - host.available, host.total
    yield "mem_used_host", used, "Bytes of the machine's memory in use."
    yield "mem_total_host", total, "Bytes of memory in the machine."
    yield "mem_shared_bytes", host.shared, "Bytes of shared memory, as the object store uses."
    if cgroup := _cgroup_memory(total):
        used, total = cgroup
        yield "cgroup_mem_used", used, "Bytes of the container's memory in use."
        yield "cgroup_mem_total", total, "Bytes of memory that the container may use."
    yield "mem_used", used, "Bytes of memory in use, in the container if there is one."
    yield "mem_total", total, "Bytes of memory, in the container if there is one."
    yield "mem_available", max(total - used, 0), "Bytes of memory that new work can get."


def _cgroup_memory(physical: int) -> tuple[int, int] | None:
    """Return the use, less the page cache, and the limit."""
    for directory, use_file, limit_file, prefix in _CGROUP_LAYOUTS:
        try:
            use, limit, stat = (
                (directory / name).read_text() for name in (use_file, limit_file, "memory.stat")
            )
        except OSError:
            continue
        sizes = dict(map(str.split, stat.splitlines()))
        cache = sum(int(sizes.get(f"{prefix}{state}_file", 0)) for state in ("active", "inactive"))
        return int(use) - cache, physical if limit.strip() == "max" else min(int(limit), physical)
    return None


def _disk() -> Iterator[Figure]:
    disk = psutil.disk_usage("/")
    yield "disk_usage", disk.used, "Bytes taken on the root file system."
    yield "disk_free", disk.free, "Bytes free on the root file system."
    yield "disk_utilization_percentage", disk.percent, "Percent of the root file system taken."
