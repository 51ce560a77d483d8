"""The gRPC server that Ray's processes push to. It is on loopback, which is where they push."""

import asyncio
import hmac
import logging
import resource
import socket
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from google.protobuf.message import DecodeError
from grpclib.const import Cardinality, Handler, Status
from grpclib.exceptions import GRPCError
from grpclib.protocol import H2Protocol
from grpclib.server import Server, Stream

from remora.api.provisional import ray_tls
from remora_plugins.ray_metrics import opencensus, otlp
from remora_plugins.ray_metrics.points import Point
from remora_plugins.ray_metrics.registry import Registry

_Empty = opencensus.REPORT.reply
_LARGEST_PUSH_BYTES = 32 * 2**20
_STALLED_SECONDS = 30
_TOKEN_REMEMBERED_SECONDS = 60

# It logs each push that a worker's exit cuts short.
logging.getLogger("grpclib.server").setLevel(logging.WARNING)


class Listener(Server):
    def __init__(
        self, registry: Registry, token: Callable[[], str | None], report: Callable[[str], None]
    ) -> None:
        self._registry = registry
        self._token = token
        self._report = report
        self._token_seen = float("-inf")
        self._transports: set[asyncio.BaseTransport] = set()
        super().__init__([self])

    def __mapping__(self) -> dict[str, Handler]:
        calls: dict[str, Callable[[Stream[Any, Any]], Awaitable[None]]] = {
            otlp.EXPORT.path: partial(self._receive, self._check_token, otlp.points),
            opencensus.REPORT.path: partial(self._receive, self._check_old_ray, opencensus.points),
            opencensus.HEALTH_CHECK.path: self._answer_health_check,
        }
        unary = Cardinality.UNARY_UNARY
        return {path: Handler(handle, unary, bytes, _Empty) for path, handle in calls.items()}

    async def listen(self, port: int) -> int:
        tls = ray_tls(server=True)
        bound = socket.create_server(("127.0.0.1", port))
        await self.start(sock=bound, ssl=tls, backlog=socket.SOMAXCONN)
        return int(bound.getsockname()[1])

    def close(self) -> None:
        super().close()
        for transport in self._transports:
            transport.close()

    def _protocol_factory(self) -> H2Protocol:
        return _Connection(super()._protocol_factory(), self._transports)

    async def _answer_health_check(self, stream: Stream[Any, Any]) -> None:
        """It needs no token: it tells nothing, and may come before we know if Ray has one."""
        await stream.send_message(_Empty())

    async def _receive(
        self,
        check: Callable[[Stream[Any, Any]], None],
        points: Callable[[bytes], Iterable[Point]],
        stream: Stream[Any, Any],
    ) -> None:
        check(stream)
        try:
            await self._registry.record(points(await self._read(stream)))
        except DecodeError:
            raise GRPCError(Status.INVALID_ARGUMENT, "The message is malformed.") from None
        await stream.send_message(_Empty())

    async def _read(self, stream: Stream[Any, Any]) -> bytes:
        """grpclib's own `recv_message` takes a message of any size."""
        try:
            async with asyncio.timeout(_STALLED_SECONDS):
                size = int.from_bytes((await stream._stream.recv_data(5))[1:])
                if size > _LARGEST_PUSH_BYTES:
                    self._report(f"a push of over {_LARGEST_PUSH_BYTES >> 20} MiB was refused")
                    raise GRPCError(Status.RESOURCE_EXHAUSTED, "The message is too large.")
                return await stream._stream.recv_data(size)
        except (TimeoutError, AssertionError):  # The latter is how grpclib says "too short".
            raise GRPCError(Status.INVALID_ARGUMENT, "The message is incomplete.") from None

    def _check_token(self, stream: Stream[Any, Any]) -> None:
        if token := self._token():
            offered = str(stream.metadata.get("authorization", "") if stream.metadata else "")
            if not hmac.compare_digest(offered.encode(), f"Bearer {token}".encode()):
                self._report("a push of metrics was refused, because it lacks the agent's token")
                raise GRPCError(Status.UNAUTHENTICATED, "The token is not this agent's.")
            self._token_seen = time.monotonic()

    def _check_old_ray(self, stream: Stream[Any, Any]) -> None:
        """A Ray from before tokens sends none, but this is no way round one that is in use."""
        has_token = stream.metadata and "authorization" in stream.metadata
        if has_token or time.monotonic() - self._token_seen < _TOKEN_REMEMBERED_SECONDS:
            self._check_token(stream)


class _Connection(H2Protocol):
    """Each of Ray's processes keeps one. Most descriptors must stay for the agent's other work."""

    def __init__(self, like: H2Protocol, transports: set[asyncio.BaseTransport]) -> None:
        super().__init__(like.handler, like.config, like.h2_config)
        self._transports = transports

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._transport = transport
        self._transports.add(transport)
        if len(self._transports) > resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4:
            transport.close()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._transports.discard(self._transport)
        super().connection_lost(exc)
