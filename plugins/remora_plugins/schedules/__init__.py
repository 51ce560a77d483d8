"""Starting jobs at the times of a cron expression. It uses only the lasting API.

The CLI loads this too, so each half is imported only in the hooks that need it.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TYPE_CHECKING

from remora.api import Agent, Hold, Route, Schedules, Section, hookimpl
from remora_plugins.schedules import records

if TYPE_CHECKING:
    import click

REMORA_API = 1


@hookimpl
def journal_migrations() -> Sequence[str]:
    return records.MIGRATIONS


@hookimpl
def cli_commands() -> Iterable[click.Command]:
    from remora_plugins.schedules.commands import schedule

    return [schedule]


# Not named `routes`, because importing the module of that name would replace it.
@hookimpl(specname="routes")
def http_routes() -> Iterable[Route]:
    from remora_plugins.schedules.routes import table

    return table


@hookimpl
def snapshot_sections() -> Iterable[Section]:
    from remora_plugins.schedules.routes import collect_section
    from remora_plugins.schedules.views import Summary

    return [Section("schedules", collect_section, list[Summary])]


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    from remora_plugins.schedules.service import ScheduleService

    schedules = ScheduleService(agent)
    service: Schedules = schedules
    agent.provide(Schedules, service)
    agent.provide(ScheduleService, schedules)
    agent.supervise(schedules.resume_all)
    agent.supervise(schedules.directory.keep_publishing)
    yield


@hookimpl
async def release_hold(agent: Agent, hold: Hold) -> None:
    """The schedule of that name has been changed or deleted, which the store must hear of."""
    from remora_plugins.schedules.service import ScheduleService

    await agent.require(ScheduleService).directory.publish(hold.key)
