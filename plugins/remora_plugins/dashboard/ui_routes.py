"""The UI's files, which hold no data, and the answers that hide the tabs for what we lack."""

from typing import TYPE_CHECKING

from aiohttp import web

from remora.api import Agent, NotFound, NotSupported, Routes
from remora.api.provisional import on_first_use
from remora_plugins.dashboard.envelope import success

if TYPE_CHECKING:
    from remora_plugins.dashboard.site import Site

table = Routes()


@table.get("/dashboard", public=True)
async def add_slash(agent: Agent, request: web.Request) -> web.Response:
    """A redirect to `/dashboard/`."""
    return web.Response(status=307, headers={"Location": "dashboard/"})


@table.get("/dashboard/", public=True, mirrors=True)
async def index(agent: Agent, request: web.Request) -> web.Response:
    """Ray's own UI. Every route that a browser may call also answers below this path."""
    return await _site(agent).index()


@table.get("/dashboard/favicon.ico", public=True)
@table.get("/dashboard/static/{name:.+}", public=True)
async def file(agent: Agent, request: web.Request) -> web.StreamResponse:
    """The UI's icon, scripts, styles and fonts."""
    return await _site(agent).file(request.path.removeprefix("/dashboard/"))


@table.get("/dashboard/api/grafana_health")
async def grafana_health(agent: Agent, request: web.Request) -> object:
    """Says that no Grafana is embedded, which hides the Metrics tab and the graphs."""
    return success(grafanaHost="DISABLED")


@table.add("HEAD", "/dashboard/api/v0/platform_events")
async def platform_events(agent: Agent, request: web.Request) -> object:
    """A 404, which is the one answer that hides the Platform Events tab."""
    raise NotFound("Remora does not collect the events of Kubernetes.")


@table.get("/dashboard/memory_profile")
async def memory_profile(agent: Agent, request: web.Request) -> web.Response:
    """A 501, for the UI's link to a memory profile."""
    raise NotSupported("Remora serves no memory profiles; run memray on the node yourself.")


def _site(agent: Agent) -> "Site":
    from remora_plugins.dashboard.site import Site

    return on_first_use(agent, Site)
