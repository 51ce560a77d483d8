"""Ray's version and health routes, those of its head and of its agent, on our one port."""

from collections.abc import Iterable

import msgspec
from aiohttp import web

from remora.api import Agent, Route, Routes, Unavailable, hookimpl
from remora.api.provisional import home_cluster

REMORA_API = 1

# With no cluster to ask, report the release whose Jobs API we serve, so clients use all of it.
_RAY_VERSION_SERVED = "2.61.0"

table = Routes()


class Version(msgspec.Struct, kw_only=True):
    version: str = "4"
    ray_version: str = _RAY_VERSION_SERVED
    ray_commit: str = ""
    session_name: str


@hookimpl
def routes() -> Iterable[Route]:
    return table


@table.get("/api/version", reply=Version)
@table.get("/api/ray/version", reply=Version)
async def version(agent: Agent, request: web.Request) -> Version:
    """The version of the Jobs API, and of the Ray cluster."""
    cluster = home_cluster(agent)
    if cluster is None:
        return Version(session_name=f"remora_{agent.id}")
    try:
        identity = await cluster.identity()
    except Unavailable:
        # Every client calls this first, and must still reach local jobs during an outage.
        if cluster.last_identity is None:
            return Version(session_name="")
        identity = cluster.last_identity
    return Version(
        ray_version=identity.version, ray_commit=identity.commit, session_name=identity.session
    )


@table.get("/-/healthz", public=True)
async def alive(agent: Agent, request: web.Request) -> web.Response:
    """Whether this agent answers at all."""
    return web.Response(text="success")


@table.get("/api/gcs_healthz", public=True)
async def store_health(agent: Agent, request: web.Request) -> web.Response:
    """Whether the cluster store answers."""
    await agent.store.ping()
    return web.Response(text="success")


@table.get("/api/local_raylet_healthz", public=True)
async def raylet_health(agent: Agent, request: web.Request) -> web.Response:
    """Whether Ray counts this node as alive. With no Ray cluster, it always does."""
    if problem := await _raylet_problem(agent):
        raise Unavailable(problem)
    return web.Response(text="success")


@table.get("/api/healthz", public=True)
async def health(agent: Agent, request: web.Request) -> web.Response:
    """The raylet's health and the store's, a line each, and the journal's if it is bad."""
    problems: dict[str, str | None] = {"raylet": None, "gcs": None}
    try:
        await agent.store.ping()
    except Unavailable as error:
        problems["gcs"] = str(error)
    problems["raylet"] = await _raylet_problem(agent)
    if journal_problem := agent.status().journal_problem:
        problems["journal"] = journal_problem
    report = "\n".join(f"{part}: {problem or 'success'}" for part, problem in problems.items())
    if any(problems.values()):
        raise Unavailable(report)
    return web.Response(text=report)


async def _raylet_problem(agent: Agent) -> str | None:
    cluster = home_cluster(agent)
    if cluster is None:
        return None
    try:
        node = await cluster.local_node(fresh=True)
    except Unavailable:
        # As in Ray: a probe must not restart every worker because the head is down.
        return None
    if node is None:
        return "No Ray node of this cluster runs on this machine."
    return None if node.alive else f"Ray has declared the node {node.id} dead."
