"""The JSON that wraps every answer of the state API, errors too: its client reads nothing else."""

import functools
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from remora.api import Agent, RemoraError, redact_urls

Handler = Callable[[Agent, web.Request], Awaitable[object]]


def enveloped(handler: Handler) -> Handler:
    @functools.wraps(handler)
    async def answer(agent: Agent, request: web.Request) -> object:
        try:
            result = await handler(agent, request)
        except RemoraError as error:
            return failure(error)
        if isinstance(result, web.StreamResponse):
            return result
        return success(result)

    return answer


def success(result: object) -> dict[str, object]:
    return {"result": True, "msg": "", "data": {"result": result}}


def failure(error: RemoraError) -> web.Response:
    body = {"result": False, "msg": redact_urls(str(error)), "data": {"result": None}}
    headers = {"X-Remora-Error": error.code}
    if error.retry_after:
        headers["Retry-After"] = str(error.retry_after)
    return web.Response(
        status=error.status,
        body=msgspec.json.encode(body),
        content_type="application/json",
        headers=headers,
    )
