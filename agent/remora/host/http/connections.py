"""Accepting connections within a bound, so that clients cannot use up the agent's descriptors."""

import asyncio
import contextlib
import logging
import resource
import socket
import time
from collections.abc import Callable, Iterator

from aiohttp import web

from remora.host.http.listener import Listener

log = logging.getLogger("remora")

_MOST_CONNECTIONS = 10_000
_FIRST_REQUEST_SECONDS = 15
# How long a client has for its request before a newer one may take its place.
_GRACE_SECONDS = 0.5
_PAUSE_SECONDS = 0.05
_ACCEPTS_AT_ONCE = 32
_BETWEEN_WARNINGS_SECONDS = 60


class _Socket(socket.socket):
    """asyncio tells only the protocol that a connection has ended, and aiohttp owns that."""

    on_close: Callable[["_Socket"], None]

    def close(self) -> None:
        self.on_close(self)
        super().close()

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self.shutdown(socket.SHUT_RDWR)  # Its transport then closes it.


class Connections:
    """At the bound, idle connections make room, and with none of those new ones wait."""

    def __init__(self, listener: Listener, protocol: Callable[[], asyncio.BaseProtocol]) -> None:
        self._loop = asyncio.get_running_loop()
        self._listener = listener
        self._protocol = protocol
        # A request may open a file or a connection of its own, and a quarter is left for the rest.
        self._limit = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 8, _MOST_CONNECTIONS)
        self._open: dict[int, _Socket] = {}
        self._unused: dict[_Socket, float] = {}
        self._kept_alive: dict[_Socket, float] = {}
        """Like `_unused`, idle connections and since when, oldest first."""
        self._starting: set[asyncio.Task[None]] = set()
        self._expiry: asyncio.TimerHandle | None = None
        self._warned = -float("inf")
        self._accepting = True
        listener.socket.setblocking(False)
        self._resume()

    def stop_accepting(self) -> None:
        self._accepting = False
        self._loop.remove_reader(self._listener.socket)
        self._listener.socket.close()

    @contextlib.contextmanager
    def serving(self, request: web.Request) -> Iterator[None]:
        """Keep the request's connection from being closed as idle."""
        own = request.get_extra_info("socket")
        connection = self._open.get(own.fileno()) if own else None
        if connection:
            self._unused.pop(connection, None)
            self._kept_alive.pop(connection, None)
        try:
            yield
        finally:
            if connection and connection.fileno() >= 0:
                self._kept_alive[connection] = time.monotonic()

    def _accept(self) -> None:
        room = self._limit - len(self._open)
        if room <= 0:
            self._warn(f"Its limit of {self._limit} is reached, so idle ones are closed")
            idle = (self._unused, self._kept_alive)
            if not any(self._hang_up_on_oldest(each, _GRACE_SECONDS) for each in idle):
                self._pause()
        try:
            for _ in range(min(room, _ACCEPTS_AT_ONCE)):
                self._add(self._listener.socket.accept()[0])
        except (BlockingIOError, ConnectionError):
            pass
        except OSError as error:
            self._warn(error.strerror)
            self._pause()

    def _add(self, accepted: socket.socket) -> None:
        connection = _Socket(accepted.family, accepted.type, accepted.proto, accepted.detach())
        connection.on_close = self._forget
        self._open[connection.fileno()] = connection
        self._unused[connection] = time.monotonic()
        self._expiry = self._expiry or self._loop.call_later(1, self._expire)
        self._starting.add(task := asyncio.create_task(self._start(connection)))
        task.add_done_callback(self._starting.discard)

    async def _start(self, connection: _Socket) -> None:
        try:
            tls = self._listener.tls
            await self._loop.connect_accepted_socket(self._protocol, connection, ssl=tls)
        except OSError:  # The TLS handshake has failed, and the transport closes the socket.
            pass

    def _forget(self, connection: _Socket) -> None:
        self._open.pop(connection.fileno(), None)
        self._unused.pop(connection, None)
        self._kept_alive.pop(connection, None)

    def _expire(self) -> None:
        """aiohttp times a connection out only after its first request."""
        while self._hang_up_on_oldest(self._unused, _FIRST_REQUEST_SECONDS):
            pass
        self._expiry = self._loop.call_later(1, self._expire) if self._unused else None

    def _hang_up_on_oldest(self, idle: dict[_Socket, float], seconds: float) -> bool:
        oldest = next(iter(idle), None)
        if oldest is None or time.monotonic() - idle[oldest] < seconds:
            return False
        self._forget(oldest)
        oldest.hang_up()
        return True

    def _pause(self) -> None:
        self._loop.remove_reader(self._listener.socket)
        self._loop.call_later(_PAUSE_SECONDS, self._resume)

    def _resume(self) -> None:
        if self._accepting:
            self._loop.add_reader(self._listener.socket, self._accept)

    def _warn(self, cause: str | None) -> None:
        if time.monotonic() - self._warned > _BETWEEN_WARNINGS_SECONDS:
            self._warned = time.monotonic()
            log.warning("The agent is short of connections, and new ones wait. %s.", cause)
