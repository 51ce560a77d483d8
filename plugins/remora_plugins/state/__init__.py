"""Ray's state API, as far as `ray list`, `ray get` and `ray logs` need it."""

from collections.abc import AsyncIterator, Iterable
from functools import partial

from aiohttp import web

from remora.api import Agent, NotSupported, Route, hookimpl
from remora_plugins.state import dashboard_key, log_routes, ray_routes
from remora_plugins.state.envelope import failure

REMORA_API = 1


async def other_state(agent: Agent, request: web.Request) -> web.Response:
    """The rest of Ray's state API, which is not served: a 501 that says so."""
    return failure(
        NotSupported(
            f"Remora does not serve {request.rel_url.raw_path[:100]}. It lists jobs, nodes, actors "
            "and placement groups, and reads logs; the rest needs the dashboard of ray[default]."
        )
    )


@hookimpl
def routes() -> Iterable[Route]:
    return [*ray_routes.table, *log_routes.table, Route("GET", "/api/v0/{other:.*}", other_state)]


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    agent.supervise(partial(dashboard_key.keep_published, agent))
    yield
