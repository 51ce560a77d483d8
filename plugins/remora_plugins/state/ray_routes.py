"""`ray list`, and `ray get`, which is a list that is filtered by id."""

import contextlib

from aiohttp import web

from remora.api import Agent, Jobs, NotFound, Routes, Unavailable, from_browser, read_query
from remora_plugins.state import rows
from remora_plugins.state.envelope import enveloped
from remora_plugins.state.home import require_home
from remora_plugins.state.selection import ListQuery, Selection

table = Routes()


@table.get("/api/v0/jobs", query=ListQuery)
@enveloped
async def list_jobs(agent: Agent, request: web.Request) -> object:
    """Submissions and plain drivers, for `ray list jobs`."""
    query = read_query(request, ListQuery)
    selection = Selection(agent, query, rows.JOBS)
    jobs, redact = agent.require(Jobs), from_browser(request)
    for key, predicate, id in query.filters:
        if (key, predicate) == ("submission_id", "="):
            # An id that is spelled exactly needs no walk through the whole history.
            with contextlib.suppress(NotFound, Unavailable):
                selection.add([rows.of_job(await jobs.details(id), redact=redact)])
                return await selection.result()
    missing: list[str] = []
    async with contextlib.aclosing(jobs.all_details(missing)) as batches:
        async for batch in batches:
            selection.add(rows.of_job(job, redact=redact) for job in batch)
    return await selection.result(missing)


@table.get("/api/v0/nodes", query=ListQuery)
@enveloped
async def list_nodes(agent: Agent, request: web.Request) -> object:
    """Ray's nodes, for `ray list nodes`."""
    selection = Selection(agent, read_query(request, ListQuery), rows.NODES)
    selection.add(map(rows.of_node, await require_home(agent).nodes()))
    return await selection.result()


@table.get("/api/v0/actors", query=ListQuery)
@enveloped
async def list_actors(agent: Agent, request: web.Request) -> object:
    """Ray's actors, for `ray list actors`."""
    selection = Selection(agent, read_query(request, ListQuery), rows.ACTORS)
    actors, redact = await require_home(agent).actors(), from_browser(request)
    selection.add(rows.of_actor(actor, redact=redact) for actor in actors)
    return await selection.result()


@table.get("/api/v0/placement_groups", query=ListQuery)
@enveloped
async def list_placement_groups(agent: Agent, request: web.Request) -> object:
    """Ray's placement groups, for `ray list placement-groups`."""
    selection = Selection(agent, read_query(request, ListQuery), rows.PLACEMENT_GROUPS)
    selection.add(map(rows.of_placement_group, await require_home(agent).placement_groups()))
    return await selection.result()
