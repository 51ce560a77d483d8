"""The stream that consumers read."""

import contextlib
import re
from collections.abc import AsyncGenerator

import msgspec
from aiohttp import web

from remora.api import Agent, BadRequest, Routes, Unavailable, read_query, time_limit
from remora.api.provisional import first_of
from remora_plugins.events.history import History
from remora_plugins.events.relay import Relay, Subscription

_ID = re.compile(r"([\w-]{1,64})\.([0-9]{1,18})")
_BATCH = 200
_KEEP_ALIVE_SECONDS = 15
_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-store",
    "X-Accel-Buffering": "no",  # Or nginx would hold events back.
}

table = Routes()


class StreamQuery(msgspec.Struct, forbid_unknown_fields=True):
    """`after` stands in for the header Last-Event-ID, which a browser cannot set."""

    after: str | None = None


@table.get("/remora/v1/events", query=StreamQuery)
@time_limit(None)
async def events(agent: Agent, request: web.Request) -> web.StreamResponse:
    """Server-sent events: every node's job transitions, from now or from `Last-Event-ID`."""
    query = read_query(request, StreamQuery)
    given = request.headers.get("Last-Event-ID") or query.after
    last = _ID.fullmatch(given or "")
    if given and not last:
        raise BadRequest(f"The Last-Event-ID {given[:80]!r} is not an id that a stream gives out.")
    relay = agent.require(Relay)
    response = web.StreamResponse(headers=_HEADERS)
    with relay.subscribed() as subscription:
        await response.prepare(request)
        stream = _Stream(agent.id, relay.history, subscription)
        async with contextlib.aclosing(stream.frames(last)) as frames:
            async for frame in frames:
                await response.write(frame)
    raise Unavailable("Following the nodes has failed; connect again.")


class _Stream:
    def __init__(self, agent_id: str, history: History, subscription: Subscription) -> None:
        self._agent_id = agent_id
        self._history = history
        self._subscription = subscription
        self._number = 0

    async def frames(self, last: re.Match[str] | None) -> AsyncGenerator[bytes]:
        if last and last[1] == self._agent_id:
            self._number = int(last[2])
            yield self._frame("ready", {})
        else:
            # Past events are being fetched, and a new consumer starts after them.
            while not (self._subscription.caught_up or self._subscription.task.done()):
                await self._history.changed.wait()
            self._number = self._history.latest
            foreign = {"reason": "Another agent gave out that event id."}
            yield self._frame("reset", foreign) if last else self._frame("ready", {})

        missing: dict[str, str] = {}
        while not self._subscription.task.done():
            changed = self._history.changed
            if missing != self._subscription.missing:
                missing = self._subscription.missing
                yield self._frame("missing", {"nodes": missing})
            if frames := self._new_frames():
                yield frames
                continue
            if await first_of(changed.wait(), seconds=_KEEP_ALIVE_SECONDS) is None:
                yield b":\n\n"

    def _new_frames(self) -> bytes:
        rows = self._history.after(self._number, _BATCH)
        if rows is None:
            self._number = self._history.latest
            return self._frame("reset", {"reason": "The events since then are no longer kept."})
        frames = []
        for number, kind, data in rows:
            self._number = number
            frames.append(self._frame(kind, msgspec.Raw(data)))
        return b"".join(frames)

    def _frame(self, kind: str, data: object) -> bytes:
        head = f"id: {self._agent_id}.{self._number}\nevent: {kind}\ndata: "
        return head.encode() + msgspec.json.encode(data) + b"\n\n"
