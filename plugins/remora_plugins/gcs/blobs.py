"""Packages in the GCS, where Ray's workers look for them. A lease is one of Ray's pins."""

import asyncio
import sys
from pathlib import Path
from subprocess import PIPE

import msgspec

from remora.api import TooLarge, Unavailable
from remora.api.provisional import child_process
from remora_plugins.gcs import transfer
from remora_plugins.gcs.connection import Connection

# Ray caps a message at 512 MiB, and the key needs some of that.
_LARGEST_BYTES = 512 * 2**20 - 4096
_LARGEST_IN_PROCESS_BYTES = 2**20


class GcsBlobs:
    """A package is one message, so any but a small one is moved by a short-lived process."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._transfers = asyncio.Semaphore(2)

    async def put(self, name: str, source: Path, ttl: float) -> None:
        size = source.stat().st_size
        if size > _LARGEST_BYTES:
            raise TooLarge(f"The package {name} is larger than the 512 MiB that Ray's GCS takes.")
        if size <= _LARGEST_IN_PROCESS_BYTES:
            await transfer.put(self._connection, name, source, ttl)
        else:
            await self._in_child_process(name, source, ttl)

    async def fetch(self, name: str, target: Path) -> bool:
        found = await transfer.exists(self._connection, name)
        return found and await self._in_child_process(name, target, None)

    async def lease(self, name: str, ttl: float) -> bool:
        return await transfer.lease(self._connection, name, ttl)

    async def names(self) -> list[str]:
        reply = await self._connection.call(
            "InternalKVKeys", key=transfer.SCHEME.encode(), timeout=transfer.CALL_SECONDS
        )
        return [key.decode(errors="replace").removeprefix(transfer.SCHEME) for key in reply.results]

    async def _in_child_process(self, name: str, path: Path, ttl: float | None) -> bool:
        # The request goes through a pipe, because it holds the token.
        request = transfer.Request(
            self._connection.address, self._connection.token, name, str(path), ttl
        )
        command = (sys.executable, "-P", "-m", transfer.__name__)
        async with self._transfers, child_process(*command, stdin=PIPE, stdout=PIPE) as process:
            assert process.stdin
            assert process.stdout
            process.stdin.write(msgspec.json.encode(request) + b"\n")
            output = await process.stdout.read()
            await process.wait()
        if process.returncode:
            raise OSError(f"the transfer of {name} ended with exit code {process.returncode}")
        result = msgspec.json.decode(output, type=transfer.Result)
        if result.errno:
            raise OSError(result.errno, result.problem)
        if result.problem:
            raise Unavailable(result.problem)
        return result.found
