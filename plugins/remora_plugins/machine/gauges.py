"""Measuring the machine when someone asks, and at most once in a few seconds."""

import asyncio
import os
import shutil
import time

import psutil

from remora.api import Agent, Gpu, Machine
from remora.api.provisional import home_cluster
from remora_plugins.machine.deadband import apply_deadband
from remora_plugins.machine.gpus import read_gpus
from remora_plugins.machine.raylet import Raylet

_FRESH_SECONDS = 4.0
_SLOW_SOURCE_WAIT_SECONDS = 0.5
# CPU use is an average since the last reading, unless that was too long ago to say much of now.
_LONGEST_CPU_WINDOW_SECONDS = 120
_SHORTEST_CPU_WINDOW_SECONDS = 0.1


class Gauges:
    def __init__(self, agent: Agent) -> None:
        home = home_cluster(agent)
        self._agent = agent
        self._raylet = Raylet(home) if home else None
        self._lock = asyncio.Lock()
        self._exact: Machine | None = None
        self._filtered: Machine | None = None
        self._measured = float("-inf")
        self._gpus: list[Gpu] = []
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def exact(self) -> Machine:
        async with self._lock:
            age = time.monotonic() - self._measured
            if self._exact is None or age > _FRESH_SECONDS:
                self._exact = await self._measure(age)
                self._measured = time.monotonic()
            return self._exact

    async def filtered(self) -> Machine:
        now = await self.exact()
        self._filtered = apply_deadband(self._filtered or now, now)
        return self._filtered

    async def _measure(self, age: float) -> Machine:
        if age > _LONGEST_CPU_WINDOW_SECONDS:
            psutil.cpu_percent()
            await asyncio.sleep(_SHORTEST_CPU_WINDOW_SECONDS)
        cpu_percent, memory = psutil.cpu_percent(), psutil.virtual_memory()
        disk = shutil.disk_usage(self._agent.state_dir)
        await self._refresh_slow_sources()
        return Machine(
            cpus=os.cpu_count() or 1,
            cpu_percent=cpu_percent,
            load=round(os.getloadavg()[0], 2),
            memory_used_bytes=memory.total - memory.available,
            memory_total_bytes=memory.total,
            disk_used_bytes=disk.used,
            disk_total_bytes=disk.used + disk.free,  # As df has it: without the reserved blocks.
            gpus=self._gpus,
            ray=self._raylet.health if self._raylet else None,
        )

    async def _refresh_slow_sources(self) -> None:
        """nvidia-smi and the GCS can take seconds. A late answer is kept for the next caller."""
        self._tasks = {name: task for name, task in self._tasks.items() if not task.done()}
        if "gpus" not in self._tasks:
            self._tasks["gpus"] = self._agent.spawn(self._read_gpus())
        if self._raylet and "ray" not in self._tasks:
            self._tasks["ray"] = self._agent.spawn(self._raylet.refresh())
        await asyncio.wait(self._tasks.values(), timeout=_SLOW_SOURCE_WAIT_SECONDS)

    async def _read_gpus(self) -> None:
        self._gpus = await read_gpus(self._agent)
