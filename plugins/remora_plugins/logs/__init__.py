"""The log streamer."""

from collections.abc import AsyncIterator, Iterable

from remora.api import Agent, Logs, Route, hookimpl
from remora_plugins.logs.reader import LogReader
from remora_plugins.logs.routes import table

REMORA_API = 1


@hookimpl
def routes() -> Iterable[Route]:
    return table


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    service: Logs = LogReader(agent)
    agent.provide(Logs, service)
    yield
