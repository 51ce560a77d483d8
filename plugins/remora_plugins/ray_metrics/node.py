"""A Ray node on this machine, and the figures that Ray's own agent would measure for it."""

import asyncio
import contextlib
import time
from pathlib import Path

from remora.api import Agent, Metric, RayCluster, RayIdentity, RayNode, RemoraError
from remora.api.provisional import MetricsSetup
from remora_plugins.ray_metrics import autoscaler, gpus
from remora_plugins.ray_metrics.components import Components
from remora_plugins.ray_metrics.host import Host

# Rates are averages since the last scrape, and mean little over less than this.
_FRESH_SECONDS = 1.0
_RAYLET_START_SECONDS = 45
_STALE_SECONDS = 30.0
_SLOW_SOURCE_WAIT_SECONDS = 0.5


class LocalNode:
    """Nothing is measured unless someone scrapes. Making one blocks."""

    def __init__(
        self,
        agent: Agent,
        cluster: RayCluster,
        identity: RayIdentity,
        record: RayNode,
        setup: MetricsSetup,
    ) -> None:
        self.record = record
        self.setup = setup
        self._agent = agent
        self._cluster = cluster
        self._identity = identity
        self._labels = {"SessionName": identity.session, "Version": identity.version}
        self._node_labels = self._labels | {
            "ip": record.ip,
            "IsHeadNode": "true" if record.is_head else "false",
            "RayNodeType": "head" if record.is_head else "worker",
        }
        self._host = Host()
        head_of = identity.session if record.is_head else None
        self._components = Components(setup.raylet_pid, head_of)
        self._lock = asyncio.Lock()
        self._measured = float("-inf")
        self._figures: list[Metric] = []
        self._slow_reads: dict[str, asyncio.Task[None]] = {}
        self._worker_pids: list[int] = []
        self._gpu_memory: dict[int, int] = {}
        self._gpus: list[Metric] = []
        self._autoscaler: list[Metric] = []

    @property
    def has_ended(self) -> bool:
        return self._components.raylet_has_ended()

    @property
    def is_settled(self) -> bool:
        """Whether its raylet is in sight, and no other that may be the agent's own is starting."""
        try:
            changed = Path(self.record.session_dir, "sockets").stat().st_mtime
        except OSError:
            changed = 0
        return bool(self.setup.raylet_pid) and time.time() > changed + _RAYLET_START_SECONDS

    async def measure(self) -> list[Metric]:
        async with self._lock:
            age = time.monotonic() - self._measured
            if age > _STALE_SECONDS:
                await asyncio.wait(self._start_slow_reads(), timeout=_SLOW_SOURCE_WAIT_SECONDS)
            if age > _FRESH_SECONDS:
                self._figures = await asyncio.to_thread(self._read_proc)
                self._measured = time.monotonic()
            if _FRESH_SECONDS < age <= _STALE_SECONDS:
                # For the next scrape, so that this one waits for no other process.
                self._start_slow_reads()
            return [*self._figures, *self._gpus, *self._autoscaler]

    def _read_proc(self) -> list[Metric]:
        labels = self._labels | {"ip": self.record.ip}
        components = self._components.measure(self._worker_pids, self._gpu_memory, labels)
        return [*self._host.measure(self._node_labels), *components]

    def _start_slow_reads(self) -> list[asyncio.Task[None]]:
        for read in (self._read_workers, self._read_gpus, self._read_autoscaler):
            task = self._slow_reads.get(read.__name__)
            if task is None or task.done():
                self._slow_reads[read.__name__] = self._agent.spawn(read())
        return list(self._slow_reads.values())

    async def _read_workers(self) -> None:
        """Only the raylet knows the drivers. Its ids mean nothing outside its container."""
        if self.setup.raylet_pid:
            with contextlib.suppress(RemoraError):
                stats = await self._cluster.state.node_stats(self.record.id)
                self._worker_pids = [worker.pid for worker in stats.workers]

    async def _read_gpus(self) -> None:
        self._gpus = await gpus.measure(self._agent, self._node_labels)
        self._gpu_memory = await gpus.memory_by_pid(self._agent) if self._gpus else {}

    async def _read_autoscaler(self) -> None:
        if self.record.is_head:
            try:
                self._autoscaler = await autoscaler.measure(self._cluster, self._identity)
            except RemoraError:
                self._autoscaler = []
