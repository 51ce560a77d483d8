"""Running a route as its plugin, and the few routes that work with every plugin off."""

from aiohttp import web

from remora.api import Agent, AgentStatus, BadRequest, Route, Routes, Unavailable, encode_json
from remora.host.plugins.plugin import Plugin

own_routes = Routes()

# A route often waits on hooks, and the hook that hangs should be blamed, not the route.
_HOOK_LIMITS_PER_ROUTE = 3


@own_routes.get("/remora/v1/status", reply=AgentStatus)
async def status(agent: Agent, request: web.Request) -> AgentStatus:
    """This agent, its store and each of its plugins."""
    return agent.status()


@own_routes.get("/api/authentication_mode", public=True, reply=dict[str, str])
async def authentication_mode(agent: Agent, request: web.Request) -> dict[str, str]:
    """Whether this agent asks for a token."""
    return {"authentication_mode": "token" if agent.config.auth else "disabled"}


async def answer_with(
    plugin: Plugin, agent: Agent, route: Route, request: web.Request
) -> web.StreamResponse:
    async def respond() -> web.StreamResponse:
        try:
            result = await route.handler(agent, request)
        except (ConnectionError, web.RequestPayloadError) as error:
            if request.transport is None or request.transport.is_closing():
                raise Unavailable("The client hung up.") from None
            if isinstance(error, ConnectionError):
                raise
            raise BadRequest("The request body is not encoded as its headers say.") from None
        if isinstance(result, web.StreamResponse):
            return result
        return web.Response(body=encode_json(result), content_type="application/json")

    usual = agent.config.hook_timeout * _HOOK_LIMITS_PER_ROUTE
    limit = getattr(route.handler, "remora_time_limit", usual)
    response: web.StreamResponse = await plugin.call(
        f"{route.method} {route.path}", respond, limit=limit, deliberate=web.HTTPException
    )
    return response
