"""The OpenAPI document of every route that this agent serves, its plugins' included."""

from collections.abc import Iterable
from typing import Any

from aiohttp import web

from remora.api import Agent, Route, hookimpl
from remora_plugins.openapi.document import document

REMORA_API = 1


@hookimpl
def routes() -> Iterable[Route]:
    return [Route("GET", "/remora/v1/openapi.json", openapi, reply=dict[str, Any])]


async def openapi(agent: Agent, request: web.Request) -> dict[str, Any]:
    """This document."""
    return document(agent)
