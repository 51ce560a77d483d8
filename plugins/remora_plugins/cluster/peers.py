"""Calling other agents. Whether one is alive is learned here, when it matters, by asking it."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec

from remora.api import Agent, Conflict, Node, Unavailable
from remora.api.provisional import is_loopback
from remora_plugins.cluster.settings import ClusterSettings

T = TypeVar("T")
U = TypeVar("U")

ERROR_HEADER = "X-Remora-Error"
# One request often needs a peer twice, and should wait for a silent one only once.
_FRESH_SECONDS = 0.5
_WATCH_SECONDS = 2.0
# A stream is costly to lose, so its peer gets more time than one whose status we want.
_WATCH_PATIENCE = 4


class Silent(Unavailable):
    code = "agent_unreachable"

    def __init__(self, node: Node, cause: str) -> None:
        super().__init__(f"The agent on {node.name!r} is unreachable at {node.url}: {cause}.")


class Peers:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._timeout = agent.settings(ClusterSettings).peer_timeout
        self._answered: dict[str, float] = {}
        self._failed: dict[str, tuple[float, str]] = {}
        self._watchers: dict[str, asyncio.Lock] = {}

    def failed_since_heartbeat(self, node: Node) -> bool:
        failure = self._failed.get(node.id)
        return failure is not None and failure[0] * 1000 > node.heartbeat_time

    async def call(
        self, node: Node, path: str, body: object, reply: Any, *, patience: float = 1
    ) -> Any:
        """Post to a peer's route. Raises `Conflict` if it refuses, and else only `Silent`."""
        when, cause = self._failed.get(node.id, (0.0, ""))
        if patience == 1 and _fresh(when) and when * 1000 > node.heartbeat_time:
            raise Silent(node, cause)
        url = f"{node.url}/remora/v1/peers/{node.id}/{path}"
        async with (
            self.reaching(node, self._timeout * patience),
            self._agent.peers.post(
                url, data=msgspec.json.encode(body), allow_redirects=False
            ) as response,
        ):
            answer = await response.read()
        if response.status == 409 and response.headers.get(ERROR_HEADER) == Conflict.code:
            raise Conflict(answer.decode(errors="replace"))
        if response.status != 200:
            raise self._note_failure(node, _refusal(response, answer))
        try:
            result = msgspec.json.decode(answer, type=reply)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self._note_failure(node, "its answer cannot be read") from None
        self._answered[node.id] = time.time()
        self._failed.pop(node.id, None)
        return result

    async def ping(self, node: Node, *, patience: float = 1) -> Node:
        """Return the peer's own record."""
        current: Node = await self.call(node, "ping", None, Node, patience=patience)
        return current

    async def confirm(self, node: Node, *, patience: float = 1) -> None:
        """Make sure that this agent answers at its address, and not a successor or nobody."""
        if not _fresh(self._answered.get(node.id, 0)):
            await self.ping(node, patience=patience)

    @contextlib.asynccontextmanager
    async def reaching(self, node: Node, limit: float | None = None) -> AsyncIterator[None]:
        """Turn whatever goes wrong with a connection to the peer into `Silent`."""
        try:
            async with asyncio.timeout(limit):
                yield
        except (TimeoutError, aiohttp.ClientError) as error:
            raise self._note_failure(node, _cause(error)) from None

    async def while_alive(self, node: Node, work: Awaitable[T]) -> T:
        """Await work that may rightly be quiet for hours, for as long as the peer answers."""
        working = asyncio.ensure_future(work)
        watching = asyncio.create_task(self._watch(node))
        await first_of(working, watching)
        if working.cancelled():
            watching.result()
        return working.result()

    async def _watch(self, node: Node) -> None:
        turn = self._watchers.setdefault(node.id, asyncio.Lock())
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            began = time.time()
            # All who wait on one peer share the outcome of one ping.
            async with turn:
                when, cause = self._failed.get(node.id, (0.0, ""))
                if when - began > self._timeout * (_WATCH_PATIENCE - 1):
                    raise Silent(node, cause)
                await self.confirm(node, patience=_WATCH_PATIENCE)

    def _note_failure(self, node: Node, cause: str) -> Silent:
        if on_loopback(node.url) and not on_loopback(self._agent.url):
            cause += ", and a loopback address is of no use to other machines"
        self._failed[node.id] = time.time(), cause
        self._answered.pop(node.id, None)
        return Silent(node, cause)


def on_loopback(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


async def first_of(*tasks: asyncio.Future[Any]) -> None:
    """Wait until one task ends, and cancel the others."""
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def each(work: Callable[[T], Awaitable[U]], items: Iterable[T], at_once: int) -> list[U]:
    """Like `gather`, but bounded, and nothing is still running when an error is raised."""
    waiting = enumerate(items)
    results: dict[int, U] = {}

    async def take_turns() -> None:
        for position, item in waiting:
            results[position] = await work(item)

    workers = (take_turns() for _ in range(at_once))
    for outcome in await asyncio.gather(*workers, return_exceptions=True):
        if outcome is not None:
            raise outcome
    return [results[position] for position in sorted(results)]


def _fresh(when: float) -> bool:
    return 0 <= time.time() - when < _FRESH_SECONDS


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it does not answer in time"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = getattr(error.certificate_error, "verify_message", "")
        return f"its certificate is not trusted ({reason.rstrip('.')}); see tls_ca"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake fails"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name is unknown"
    if isinstance(error, aiohttp.ClientConnectorError) and error.errno:
        return os.strerror(error.errno).lower()
    return "the connection broke"


def _refusal(response: aiohttp.ClientResponse, answer: bytes) -> str:
    if response.status == 421:
        return "another agent answers there"
    if ERROR_HEADER not in response.headers:
        return f"what answers there with status {response.status} is no agent"
    return f"it says {answer.decode(errors='replace')[:300].rstrip('.')!r}"
