"""The files in a job's own directory, over HTTP and for other plugins."""

from collections.abc import AsyncIterator, Iterable
from pathlib import Path

from remora.api import Agent, Files, JobRef, Route, hookimpl
from remora_plugins.job_files.routes import table

REMORA_API = 1


class _FileService:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    async def copy(
        self, job: JobRef, target: Path, log: Path, *, index: int | None = None, link: bool = False
    ) -> bool:
        from remora_plugins.job_files.copying import Copy

        return await Copy(self._agent, log, link=link).run(job, index, target)


@hookimpl
def routes() -> Iterable[Route]:
    return table


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    service: Files = _FileService(agent)
    agent.provide(Files, service)
    yield
