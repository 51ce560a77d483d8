"""A job's log over HTTP: Ray's two routes, which carry text, and ours, which carries bytes."""

import asyncio
import contextlib
from typing import Annotated

import aiohttp
import msgspec
from aiohttp import web

from remora.api import (
    Agent,
    BadRequest,
    Cluster,
    Job,
    Jobs,
    Logs,
    Routes,
    Unavailable,
    read_query,
    time_limit,
)

table = Routes()

OFFSET_HEADER = "X-Remora-Log-Offset"
_RAW_HEADERS = {
    "Content-Type": "application/octet-stream",
    "X-Content-Type-Options": "nosniff",
    "X-Accel-Buffering": "no",  # Or nginx would hold a follower's lines back.
}
_PING_SECONDS = 5
# A suspended follower answers our pings when it resumes. If we had hung up by then, that would
# fail, and it would lose the end of the log.
_CLOSE_SECONDS = 24 * 3600

Position = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class WholeLog(msgspec.Struct):
    logs: str


class LogQuery(msgspec.Struct, forbid_unknown_fields=True):
    offset: Position = 0
    lines: Position | None = None
    follow: bool = False


@table.get("/api/jobs/{id}/logs", reply=WholeLog)
@time_limit(None)
async def whole_log(agent: Agent, request: web.Request) -> web.StreamResponse:
    """The log so far, as text."""
    job = await agent.require(Jobs).resolve(request.match_info["id"])
    if job.owner != agent.id:
        return await agent.require(Cluster).forward_job(request, job)
    logs = agent.require(Logs)
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    await response.prepare(request)
    await response.write(b'{"logs": "')
    async with contextlib.aclosing(logs.as_text(logs.read_job(job))) as pieces:
        async for piece in pieces:
            await response.write(msgspec.json.encode(piece.decode())[1:-1])
    await response.write_eof(b'"}')
    return response


@table.get("/api/jobs/{id}/logs/tail")
@time_limit(None)
async def follow_log(agent: Agent, request: web.Request) -> web.StreamResponse:
    """A websocket that sends the log as text, and closes with 1000 once the job has ended."""
    job = await agent.require(Jobs).resolve(request.match_info["id"])
    if job.owner != agent.id:
        return await agent.require(Cluster).forward_job(request, job)
    socket = web.WebSocketResponse(timeout=_CLOSE_SECONDS, compress=False, max_msg_size=4096)
    if not socket.can_prepare(request):
        raise BadRequest("This route is a websocket; for plain HTTP, leave off /tail.")
    await socket.prepare(request)
    pinging = asyncio.create_task(_keep_pinging(socket))
    try:
        await _serve_follower(agent, job, socket)
    finally:
        pinging.cancel()
    return socket


@table.get("/remora/v1/jobs/{id}/logs", query=LogQuery)
@time_limit(None)
async def raw_log(agent: Agent, request: web.Request) -> web.StreamResponse:
    """The log's bytes. The header X-Remora-Log-Offset gives the offset of the first."""
    query = read_query(request, LogQuery)
    job = await agent.require(Jobs).resolve(request.match_info["id"])
    if job.owner != agent.id:
        return await agent.require(Cluster).forward_job(request, job)
    reading = agent.require(Logs).read_job(
        job, offset=query.offset, lines=query.lines, follow=query.follow
    )
    async with contextlib.aclosing(reading) as chunks:
        offset = (await anext(chunks)).offset
        response = web.StreamResponse(headers={**_RAW_HEADERS, OFFSET_HEADER: str(offset)})
        await response.prepare(request)
        async for chunk in chunks:
            if chunk.dropped:
                raise Unavailable("The log cap has overtaken this reader, which must ask again.")
            await response.write(chunk.data)
    if query.follow and _new_owner(agent, job):
        raise Unavailable("The job has moved to another node, so this reader must ask again.")
    await response.write_eof()
    return response


async def _serve_follower(agent: Agent, job: Job, socket: web.WebSocketResponse) -> None:
    sending = asyncio.create_task(_send_log(agent, job, socket))
    listening = asyncio.create_task(_answer_pings(socket))
    try:
        await asyncio.wait([sending, listening], return_when=asyncio.FIRST_COMPLETED)
    finally:
        sending.cancel()
        listening.cancel()
    await asyncio.wait([sending, listening])
    if not sending.cancelled():
        sending.result()
        await socket.close()


async def _send_log(agent: Agent, job: Job, socket: web.WebSocketResponse) -> None:
    logs = agent.require(Logs)
    async with contextlib.aclosing(logs.as_text(logs.read_job(job, follow=True))) as pieces:
        async for piece in pieces:
            await socket.send_frame(piece, aiohttp.WSMsgType.TEXT)
    if moved := _new_owner(agent, job):
        # Ray's client cannot resume, so it stays connected to us and we follow for it.
        await agent.require(Cluster).relay_log(moved, socket)


async def _keep_pinging(socket: web.WebSocketResponse) -> None:
    """A proxy drops an idle connection. aiohttp's `heartbeat` would drop a slow follower."""
    with contextlib.suppress(ConnectionError):
        while True:
            await asyncio.sleep(_PING_SECONDS)
            await socket.ping()


async def _answer_pings(socket: web.WebSocketResponse) -> None:
    async for _ in socket:
        pass


def _new_owner(agent: Agent, job: Job) -> Job | None:
    """Return the job if it was handed over while it was followed, before it wrote anything."""
    latest = agent.require(Jobs).by_uid(job.uid)
    return latest if latest and latest.owner != agent.id else None
