"""Having a peer answer a request, so that the caller cannot tell, even when it goes wrong."""

import asyncio
import contextlib
from urllib.parse import quote

import aiohttp
from aiohttp import WSMsgType, web
from multidict import CIMultiDict
from yarl import URL

from remora.api import Agent, Job, Node, RemoraError, Unavailable, from_browser
from remora_plugins.cluster.peers import ERROR_HEADER, Peers, first_of

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse

_VIA_HEADER = "X-Remora-Via"
# The second hop is for a job that is handed over while a request for it is on its way.
_MOST_HOPS = 2
_PASSED_ON = (
    *("Accept", "Content-Type", "Last-Event-ID", "Range"),
    *("If-Match", "If-Modified-Since", "If-None-Match", "If-Range", "If-Unmodified-Since"),
)
_LARGEST_WHOLE_CHUNK_BYTES = 64 * 1024
_NOT_PASSED_BACK = ("Connection", "Date", "Keep-Alive", "Server", "Set-Cookie", "Transfer-Encoding")
_PING_SECONDS = 5
# A suspended caller must still be able to answer our pings when it resumes.
_CLOSE_SECONDS = 24 * 3600


class Forwarder:
    def __init__(self, agent: Agent, peers: Peers) -> None:
        self._agent = agent
        self._peers = peers

    async def forward(self, request: web.Request, node: Node) -> web.StreamResponse:
        headers = self._headers(request, node)
        url = URL(node.url + request.rel_url.raw_path_qs, encoded=True)
        relay = self._websocket if web.WebSocketResponse().can_prepare(request) else self._http
        return await self._peers.while_alive(node, relay(request, node, url, headers))

    async def relay_log(self, job: Job, node: Node, socket: web.WebSocketResponse) -> None:
        async def relay() -> None:
            url = URL(f"{node.url}/api/jobs/{quote(job.id, safe='')}/logs/tail", encoded=True)
            async with await self._connect(node, url, {_VIA_HEADER: self._agent.id}) as peer:
                if await _pump(peer, socket) != aiohttp.WSCloseCode.OK:
                    raise _broke_off(node)

        await self._peers.while_alive(node, relay())

    def _headers(self, request: web.Request, node: Node) -> dict[str, str]:
        via = [*request.headers.get(_VIA_HEADER, "").split(), self._agent.id]
        if node.id in via or len(via) > _MOST_HOPS:
            raise Unavailable("The agents do not agree yet on who should answer this; ask again.")
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        if from_browser(request):
            # The request travels with our token, and must not gain by that.
            headers["Sec-Fetch-Mode"] = "same-origin"
        return headers | {_VIA_HEADER: " ".join(via), "Accept-Encoding": "identity"}

    async def _http(
        self, request: web.Request, node: Node, url: URL, headers: dict[str, str]
    ) -> web.StreamResponse:
        async with self._peers.reaching(node):
            reply = await self._agent.peers.request(
                request.method,
                url,
                headers=headers,
                data=request.content if request.can_read_body else None,
                allow_redirects=False,
                auto_decompress=False,
            )
        async with reply:
            passed_back = CIMultiDict(reply.headers)
            for name in _NOT_PASSED_BACK:
                passed_back.popall(name, None)
            response = web.StreamResponse(status=reply.status, headers=passed_back)
            await response.prepare(request)
            # Asked for the chunks of an answer that has no body, aiohttp gives empty ones for ever.
            while not reply.content.at_eof() and (chunk := await _next_chunk(reply, node)):
                await response.write(chunk)
        await response.write_eof()
        return response

    async def _websocket(
        self, request: web.Request, node: Node, url: URL, headers: dict[str, str]
    ) -> web.StreamResponse:
        async with await self._connect(node, url, headers) as peer:
            caller = web.WebSocketResponse(timeout=_CLOSE_SECONDS, compress=False)
            await caller.prepare(request)
            pinging = asyncio.create_task(_keep_pinging(caller))
            try:
                await _pump_both_ways(peer, caller, node)
            finally:
                pinging.cancel()
        return caller

    async def _connect(
        self, node: Node, url: URL, headers: dict[str, str]
    ) -> aiohttp.ClientWebSocketResponse:
        async with self._peers.reaching(node):
            try:
                return await self._agent.peers.ws_connect(url, headers=headers)
            except aiohttp.WSServerHandshakeError as refusal:
                raise _PeerRefused(node, refusal) from None


class _PeerRefused(RemoraError):
    def __init__(self, node: Node, refusal: aiohttp.WSServerHandshakeError) -> None:
        self.status = refusal.status if refusal.status >= 400 else 502
        self.code = CIMultiDict(refusal.headers or ()).get(ERROR_HEADER, self.code)
        self.retry_after = Unavailable.retry_after if self.status == 503 else None
        super().__init__(f"The agent on {node.name!r} refuses this websocket ({self.code}).")


async def _next_chunk(reply: aiohttp.ClientResponse, node: Node) -> bytes:
    """Keep the peer's HTTP chunks whole, because `ray logs` decodes each one alone."""
    chunk = b""
    try:
        async for data, complete in reply.content.iter_chunks():
            chunk += data
            if (chunk and complete) or len(chunk) > _LARGEST_WHOLE_CHUNK_BYTES:
                break
    except aiohttp.ClientError:
        raise _broke_off(node) from None
    return chunk


async def _keep_pinging(caller: web.WebSocketResponse) -> None:
    """The peer's pings end here, and a proxy in front of us drops an idle connection."""
    with contextlib.suppress(ConnectionError):
        while True:
            await asyncio.sleep(_PING_SECONDS)
            await caller.ping()


async def _pump_both_ways(peer: Socket, caller: Socket, node: Node) -> None:
    down = asyncio.create_task(_pump(peer, caller))
    await first_of(down, asyncio.create_task(_pump(caller, peer)))
    if not down.cancelled():
        # Ray's client takes any close frame for the end of the job, so we invent none.
        if (code := down.result()) is None:
            raise _broke_off(node)
        await caller.close(code=code)


async def _pump(source: Socket, target: Socket) -> int | None:
    """Copy messages until the source ends. Return its close code, or None if either broke off."""
    while True:
        try:
            message = await source.receive()
            if message.type is WSMsgType.TEXT:
                await target.send_str(message.data)
            elif message.type is WSMsgType.BINARY:
                await target.send_bytes(message.data)
            else:
                closed = message.type is WSMsgType.CLOSE
                return (message.data or aiohttp.WSCloseCode.OK) if closed else None
        except ConnectionError:
            return None


def _broke_off(node: Node) -> Unavailable:
    """Raised once a reply has begun, this makes the host abort the caller's connection too."""
    return Unavailable(f"The agent on {node.name!r} broke off its answer.")
