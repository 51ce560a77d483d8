"""Runtime environments: packages, installed dependencies, and the cache that keeps them."""

from collections.abc import AsyncIterator, Iterable, Sequence

import click

from remora.api import (
    Agent,
    Hold,
    Job,
    JobPatch,
    Launch,
    Route,
    RuntimeEnvField,
    Section,
    Settings,
    UriScheme,
    hookimpl,
    time_limit,
)
from remora.api.provisional import Packages, StoredPackage
from remora_plugins.runtime_env import records, schemes, service
from remora_plugins.runtime_env.fields import (
    code,
    conda,
    dependencies,
    executable,
    passed_on,
    variables,
)
from remora_plugins.runtime_env.settings import RuntimeEnvSettings

REMORA_API = 1


@hookimpl
def settings_type() -> type[Settings]:
    return RuntimeEnvSettings


@hookimpl
def journal_migrations() -> Sequence[str]:
    return records.MIGRATIONS


@hookimpl
def routes() -> Iterable[Route]:
    # Imported here, because the CLI loads this plugin too, and does without aiohttp.
    from remora_plugins.runtime_env.endpoints import table

    return table


@hookimpl
def cli_commands() -> Iterable[click.Command]:
    from remora_plugins.runtime_env.cli import cache

    return [cache]


@hookimpl
def runtime_env_fields() -> Iterable[RuntimeEnvField]:
    modules = (variables, code, dependencies, conda, executable, passed_on)
    return [field for module in modules for field in module.FIELDS]


@hookimpl
def uri_schemes() -> Iterable[UriScheme]:
    return schemes.built_in()


@hookimpl
def snapshot_sections() -> Iterable[Section]:
    async def packages(agent: Agent) -> list[StoredPackage]:
        return await agent.require(Packages).stored()

    return [Section("packages", packages, list[StoredPackage])]


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    async with service.running(agent):
        yield


@hookimpl
@time_limit(None)
async def accept_job(agent: Agent, job: Job) -> Sequence[Hold] | None:
    return await service.accept(agent, job) if job.runtime_env else None


@hookimpl
@time_limit(None)
async def prepare_job(agent: Agent, job: Job, launch: Launch) -> JobPatch | None:
    return await service.prepare(agent, job, launch) if job.runtime_env or job.ray_address else None


@hookimpl
async def release_hold(agent: Agent, hold: Hold) -> None:
    await service.give_back(agent, hold)
