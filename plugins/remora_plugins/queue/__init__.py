"""Who runs and who waits: `remora queue`. It only reads, and the work is imported on first use."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from remora.api import Agent, Metric, Route, Section, hookimpl
from remora_plugins.queue.routes import collect_section, table
from remora_plugins.queue.views import Queue

if TYPE_CHECKING:
    import click

REMORA_API = 1


@hookimpl
def cli_commands() -> Iterable[click.Command]:
    from remora_plugins.queue.command import queue

    return [queue]


@hookimpl
def routes() -> Iterable[Route]:
    return table


@hookimpl
def snapshot_sections() -> Iterable[Section]:
    return [Section("queue", collect_section, Queue)]


@hookimpl(trylast=True)
async def metrics(agent: Agent) -> Iterable[Metric]:
    from remora_plugins.queue.gauges import gauges

    return list(gauges(agent))
