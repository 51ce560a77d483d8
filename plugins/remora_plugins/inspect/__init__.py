"""Why a job hangs: `remora job inspect`. The work is imported on first use."""

from collections.abc import AsyncIterator, Iterable

from remora.api import Agent, Route, Settings, hookimpl
from remora.api.provisional import Inspector
from remora_plugins.inspect.routes import table
from remora_plugins.inspect.service import JobInspector
from remora_plugins.inspect.settings import InspectSettings

REMORA_API = 1


@hookimpl
def settings_type() -> type[Settings]:
    return InspectSettings


@hookimpl
def routes() -> Iterable[Route]:
    return table


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    inspector = JobInspector(agent)
    service: Inspector = inspector
    agent.provide(Inspector, service)
    agent.provide(JobInspector, inspector)
    yield
