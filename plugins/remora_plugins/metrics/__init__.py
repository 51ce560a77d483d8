"""`/metrics`: this node's figures for Prometheus, from every plugin's `metrics` hook."""

from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING

from aiohttp import web

from remora.api import Agent, JobEvent, Metric, Route, Routes, hookimpl
from remora_plugins.metrics.built_in import Transitions, agent_metrics, job_metrics

if TYPE_CHECKING:
    import prometheus_client

REMORA_API = 1

table = Routes()


@hookimpl
def routes() -> Iterable[Route]:
    return table


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    agent.provide(Transitions, Transitions())
    yield


@hookimpl
def job_changed(agent: Agent, event: JobEvent) -> None:
    if not event.deleted:
        agent.require(Transitions)[event.status] += 1


@hookimpl(tryfirst=True)
async def metrics(agent: Agent) -> Iterable["Metric | prometheus_client.Metric"]:
    from prometheus_client import PROCESS_COLLECTOR

    return [*agent_metrics(agent), *job_metrics(agent), *PROCESS_COLLECTOR.collect()]


@table.get("/metrics")
async def scrape(agent: Agent, request: web.Request) -> web.Response:
    """This node's metrics, in Prometheus's text format."""
    # Imported here, so that an agent that nobody scrapes does not carry prometheus-client.
    from remora_plugins.metrics.scrape import CONTENT_TYPE, scrape_plugins

    return web.Response(body=await scrape_plugins(agent), headers={"Content-Type": CONTENT_TYPE})
