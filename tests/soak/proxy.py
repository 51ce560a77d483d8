"""A TCP proxy on loopback, which can cut one client off from a server that others still reach."""

import asyncio
import contextlib


class Proxy:
    """Started by `async with`. It listens on `port`."""

    def __init__(self, server_port):
        self._server_port = server_port
        self._is_cut = False
        self._writers = set()

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.port = self._listener.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        self.cut()

    def cut(self):
        self._is_cut = True
        for writer in self._writers:
            writer.transport.abort()

    def restore(self):
        self._is_cut = False

    async def _relay(self, client_reader, client_writer):
        with contextlib.closing(client_writer), contextlib.suppress(OSError):
            reader, writer = await asyncio.open_connection("127.0.0.1", self._server_port)
            with contextlib.closing(writer):
                if not self._is_cut:
                    await asyncio.gather(
                        self._copy(client_reader, writer), self._copy(reader, client_writer)
                    )

    async def _copy(self, reader, writer):
        self._writers.add(writer)
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()
        self._writers.remove(writer)
