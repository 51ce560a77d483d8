"""Ray's metrics in `/metrics`: what its processes push, and what its own agent would measure."""

from collections.abc import AsyncIterator, Iterable

from aiohttp import web

from remora.api import Agent, Metric, Route, Routes, Settings, hookimpl
from remora.api.provisional import Exposition, RayMetrics
from remora_plugins.ray_metrics.service import Exporter
from remora_plugins.ray_metrics.settings import RayMetricsSettings

REMORA_API = 1

table = Routes()


@hookimpl
def settings_type() -> type[Settings]:
    return RayMetricsSettings


@hookimpl
def routes() -> Iterable[Route]:
    return table


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    exporter = Exporter(agent)
    agent.provide(Exporter, exporter)
    agent.provide(RayMetrics, exporter)
    yield
    exporter.close()


@hookimpl
async def recover(agent: Agent) -> None:
    """This is before the agent says that it is ready, so a Ray that starts after it is heard."""
    await agent.require(Exporter).start()


@hookimpl
async def metrics(agent: Agent) -> Iterable[Metric | Exposition]:
    return await agent.require(Exporter).collect()


@table.get("/api/prometheus/sd", reply=list[dict[str, dict[str, str] | list[str]]])
async def service_discovery(agent: Agent, request: web.Request) -> object:
    """Every agent of the cluster, as targets for Prometheus's HTTP service discovery."""
    from remora_plugins.ray_metrics.discovery import target_groups

    return await target_groups(agent)
