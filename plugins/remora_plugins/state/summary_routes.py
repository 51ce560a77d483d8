"""`ray summary`, and the timeline. What computes them is imported on first use."""

import time
from functools import partial
from operator import attrgetter
from typing import Literal

import msgspec
from aiohttp import web

from remora.api import Agent, Routes, read_query, time_limit
from remora.api.provisional import Filter, require_home
from remora_plugins.state import columns, reads, rows
from remora_plugins.state.envelope import enveloped
from remora_plugins.state.selection import FilterQuery, Selection
from remora_plugins.state.streaming import ITEMS, send_json
from remora_plugins.state.version import ray_version

table = Routes()


class TaskSummaryQuery(FilterQuery, frozen=True):
    summary_by: Literal["func_name", "task_name", "lineage"] = "func_name"


class TimelineQuery(msgspec.Struct, frozen=True):
    job_id: str | None = None
    download: bool = False


@table.get("/api/v0/tasks/summarize", query=TaskSummaryQuery, replaceable=True)
@enveloped
async def summarize_tasks(agent: Agent, request: web.Request) -> object:
    """Tasks counted by name and state, or as a tree of who started whom."""
    from remora_plugins.state import lineage, summaries

    query = read_query(request, TaskSummaryQuery)
    selection = Selection(query, columns.TASKS)
    tasks = await selection.matches(await reads.tasks(agent, selection), rows.of_task)
    tasks.sort(key=attrgetter("id"))
    if query.summary_by != "lineage":
        return _reply(selection, summaries.of_tasks(tasks, await ray_version(agent) or ()))
    actors = await require_home(agent).state.actors(*selection.filters_on("job_id"))
    tree = await lineage.tree(tasks, [details.actor for details in actors.rows])
    totals = summaries.task_totals(tasks)
    return _reply(selection, {"summary": tree, **totals, "summary_by": "lineage"})


@table.get("/api/v0/actors/summarize", query=FilterQuery, replaceable=True)
@enveloped
async def summarize_actors(agent: Agent, request: web.Request) -> object:
    """Actors counted by class and state."""
    from remora_plugins.state import summaries

    selection = Selection(read_query(request, FilterQuery), columns.ACTORS)
    to_row = partial(rows.of_actor, redact=False)
    actors = await selection.matches(await reads.actors(agent, selection), to_row)
    return _reply(selection, summaries.of_actors(actors))


@table.get("/api/v0/objects/summarize", query=FilterQuery, replaceable=True)
@enveloped
async def summarize_objects(agent: Agent, request: web.Request) -> object:
    """Objects counted by where they were made."""
    from remora_plugins.state import summaries

    selection = Selection(read_query(request, FilterQuery), columns.OBJECTS)
    objects = await selection.matches(await reads.objects(agent, selection), rows.of_object)
    return _reply(selection, summaries.of_objects(objects, await ray_version(agent) or ()))


@table.get("/api/v0/tasks/timeline", query=TimelineQuery, replaceable=True)
@time_limit(None)
@enveloped
async def timeline(agent: Agent, request: web.Request) -> web.StreamResponse:
    """What the newest 10,000 tasks spent their time on, for Perfetto or `chrome://tracing`."""
    from remora_plugins.state.timeline import trace_events

    query = read_query(request, TimelineQuery)
    filters = [Filter("job_id", query.job_id)] if query.job_id else []
    tasks = (await require_home(agent).state.tasks(*filters)).rows
    name = time.strftime("timeline-%Y-%m-%d_%H-%M-%S.json")
    headers = {"Content-Disposition": f'attachment; filename="{name}"'} if query.download else None
    events = trace_events(sorted(tasks, key=attrgetter("id")))
    return await send_json(request, ITEMS, events, headers)


def _reply(selection: Selection, summary: rows.Row) -> object:
    return selection.reply({"node_id_to_summary": {"cluster": summary}})
