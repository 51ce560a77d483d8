"""The GCS's key-value table as the cluster store."""

import asyncio
from collections.abc import Sequence
from functools import partial

from remora.api import Blobs
from remora_plugins.gcs.connection import Connection

_NAMESPACE = b"remora"


class GcsStore:
    kind = "gcs"
    shared = True

    def __init__(self, connection: Connection, blobs: Blobs) -> None:
        self._connection = connection
        self._call = partial(connection.call, namespace=_NAMESPACE)
        self.blobs = blobs

    async def ping(self) -> None:
        try:
            await self._call("InternalKVExists", key=b"ping")
        except asyncio.CancelledError:
            # If the head's machine is gone, the socket stays half open, so drop it.
            self._connection.close()
            raise

    async def get(self, key: str) -> bytes | None:
        reply = await self._call("InternalKVGet", key=key.encode())
        return None if reply is None else bytes(reply.value)

    async def get_many(self, keys: Sequence[str]) -> dict[str, bytes]:
        wanted = [key.encode() for key in keys]
        reply = await self._call("InternalKVMultiGet", keys=wanted)
        return {pair.key.decode(): pair.value for pair in reply.results}

    async def put(self, key: str, value: bytes, *, overwrite: bool = True) -> bool:
        reply = await self._call(
            "InternalKVPut", key=key.encode(), value=value, overwrite=overwrite
        )
        return bool(reply.yes)

    async def delete(self, key: str) -> None:
        await self._call("InternalKVDel", key=key.encode())

    async def keys(self, prefix: str) -> list[str]:
        reply = await self._call("InternalKVKeys", key=prefix.encode())
        return [key.decode() for key in reply.results]
