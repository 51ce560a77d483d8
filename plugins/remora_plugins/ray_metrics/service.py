"""`RayMetrics`, and the scrape. The rest of the plugin is imported once there is a Ray."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from remora.api import Agent, Metric
from remora.api.provisional import Exposition, has_full_ray, home_cluster
from remora_plugins.ray_metrics.settings import RayMetricsSettings

if TYPE_CHECKING:
    from remora_plugins.ray_metrics.registry import Registry
    from remora_plugins.ray_metrics.source import Source


class Exporter:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._settings = agent.settings(RayMetricsSettings)
        self._registry: Registry | None = None
        self._sources: dict[Path | None, Source] = {}
        """By the directory of a private head. None is the agent's own cluster."""

    async def start(self) -> None:
        port = self._settings.port
        if port and not await has_full_ray(self._agent.ray_python):
            await self._source(None).listen_early(port)
        elif home_cluster(self._agent):
            self._source(None)

    async def listen(self, temp_dir: Path) -> int | None:
        if await has_full_ray(self._agent.ray_python):
            return None
        return await self._source(temp_dir).listen_early(0)

    def resume(self, temp_dir: Path) -> None:
        self._source(temp_dir)

    def forget(self, temp_dir: Path) -> None:
        if source := self._sources.pop(temp_dir, None):
            source.close()

    def close(self) -> None:
        for source in self._sources.values():
            source.close()

    async def collect(self) -> Iterable[Metric | Exposition]:
        if self._registry is None:
            return []
        from remora_plugins.ray_metrics.family import gauge_expositions

        groups = await asyncio.gather(*(source.measure() for source in self._sources.values()))
        measured = gauge_expositions(chain(*groups))
        pushed = await self._registry.expositions()
        return chain(measured, pushed, self._registry.own_metrics())

    def _source(self, temp_dir: Path | None) -> Source:
        from remora_plugins.ray_metrics.registry import Registry
        from remora_plugins.ray_metrics.source import HomeSource, PrivateSource

        if self._registry is None:
            self._registry = Registry(self._agent)
            self._agent.supervise(self._registry.expire, every=self._settings.export_interval)
        if temp_dir not in self._sources:
            self._sources[temp_dir] = (
                PrivateSource(self._agent, self._registry, temp_dir)
                if temp_dir
                else HomeSource(self._agent, self._registry)
            )
        return self._sources[temp_dir]
