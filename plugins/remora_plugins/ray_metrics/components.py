"""`ray_component_*`: what the raylet, the GCS, this agent and each kind of worker use."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import psutil

from remora.api import Metric

# Each metric, the figure that it shows and its unit. Ray has renamed some, so both names are here.
_METRICS = (
    ("cpu_percentage", "cpu", 1, "CPU use, in percent of one core."),
    ("rss_bytes", "rss", 1, "Resident memory."),
    ("rss_mb", "rss", 1e6, "Resident memory, in MB."),
    ("shared_bytes", "shared", 1, "Resident memory that may be shared."),
    ("mem_shared_bytes", "shared", 1, "Resident memory that may be shared."),
    ("uss_bytes", "private", 1, "Resident memory that is not shared."),
    ("uss_mb", "private", 1e6, "Resident memory that is not shared, in MB."),
    ("num_fds", "fds", 1, "Open file descriptors."),
    ("gpu_memory_mb", "gpu", 1, "GPU memory, in MiB."),
)


class Components:
    """This blocks, except for `raylet_has_ended`."""

    def __init__(self, raylet_pid: int | None, head_of: str | None) -> None:
        """`head_of` is the session's name, if this node is its head."""
        self._named = {"agent": psutil.Process()}
        self._ended = False
        try:
            if raylet_pid:
                self._named["raylet"] = psutil.Process(raylet_pid)
                self._named |= _gcs_of(head_of) if head_of else {}
        except psutil.Error:
            self._ended = True
        self._cpu_seconds: dict[psutil.Process, float] = {}
        self._measured = 0.0
        self.measure((), {}, {})

    def raylet_has_ended(self) -> bool:
        raylet = self._named.get("raylet")
        try:
            if raylet and not (raylet.is_running() and raylet.status() != psutil.STATUS_ZOMBIE):
                return True
        except psutil.Error:
            return True
        return self._ended

    def measure(
        self, worker_pids: Iterable[int], gpu_memory: Mapping[int, int], labels: Mapping[str, str]
    ) -> list[Metric]:
        now, cpu_seconds = time.time(), {}
        totals: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
        for name, process in [*self._named.items(), *self._workers(worker_pids)]:
            with contextlib.suppress(psutil.Error), process.oneshot():
                cpu_seconds[process] = sum(process.cpu_times()[:2])
                figures = _figures(process) | {"cpu": self._cpu(process, cpu_seconds[process], now)}
                if process.pid in gpu_memory:
                    figures["gpu"] = gpu_memory[process.pid]
                # Workers are grouped by their titles, which name the task or the actor.
                if title := name or _title(process):
                    total = totals[title, str(process.pid) if name else ""]
                    total |= {key: total.get(key, 0) + value for key, value in figures.items()}
        self._cpu_seconds, self._measured = cpu_seconds, now
        return [
            Metric(f"ray_component_{metric}", total[figure] / unit, help, labels=own)
            for (title, pid), total in totals.items()
            for own in [{**labels, "Component": title, "pid": pid}]
            for metric, figure, unit, help in _METRICS
            if figure in total
        ]

    def _cpu(self, process: psutil.Process, seconds: float, now: float) -> float:
        """Return the percentage since the last scrape, or since a new process's start."""
        if process in self._cpu_seconds:
            seconds, since = seconds - self._cpu_seconds[process], self._measured
        else:
            since = process.create_time()
        return 100 * seconds / max(now - since, 1)

    def _workers(self, pids: Iterable[int]) -> Iterator[tuple[None, psutil.Process]]:
        """The raylet's children are up to date, and `pids` adds the drivers."""
        found: dict[int, psutil.Process] = {}
        if raylet := self._named.get("raylet"):
            with contextlib.suppress(psutil.Error):
                found = {child.pid: child for child in raylet.children()}
        for pid in set(filter(None, pids)) - found.keys():
            with contextlib.suppress(psutil.Error):
                found[pid] = psutil.Process(pid)
        return ((None, process) for process in found.values())


def _title(process: psutil.Process) -> str:
    return "".join(process.cmdline()[:1]).encode(errors="replace").decode()


def _figures(process: psutil.Process) -> dict[str, float]:
    memory = process.memory_info()
    figures: dict[str, float] = {"rss": memory.rss, "shared": memory.shared}
    figures["private"] = memory.rss - memory.shared
    with contextlib.suppress(psutil.AccessDenied):  # Another user's descriptors are hidden.
        figures["fds"] = process.num_fds()
    return figures


def _gcs_of(session: str) -> dict[str, psutil.Process]:
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.name() == "gcs_server" and f"--session-name={session}" in process.cmdline():
                return {"gcs": process}
    return {}
