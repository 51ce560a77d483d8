"""Small records: their values in one hash, and their keys in a sorted set.

Redis can match a prefix only by walking every key. The sorted set finds one by bisection.
"""

import contextlib
from collections.abc import AsyncIterator, Sequence

from remora.api import Store
from remora_plugins.redis.blobs import RedisBlobs
from remora_plugins.redis.connection import Connection
from remora_plugins.redis.settings import RedisSettings, Server

_VALUES = "remora:1:values"
_KEYS = "remora:1:keys"


@contextlib.asynccontextmanager
async def open_redis(server: Server, settings: RedisSettings) -> AsyncIterator[Store]:
    async with contextlib.aclosing(Connection(server, settings)) as connection:
        yield RedisStore(connection)


class RedisStore:
    kind = "redis"
    shared = True

    def __init__(self, connection: Connection) -> None:
        self._redis = connection
        self.blobs = RedisBlobs(connection)

    async def ping(self) -> None:
        # Not PING, which also works on a replica, and for a user who may not touch our keys.
        await self._redis.call("HDEL", _VALUES, "")

    async def get(self, key: str) -> bytes | None:
        value: bytes | None = await self._redis.call("HGET", _VALUES, key)
        return value

    async def get_many(self, keys: Sequence[str]) -> dict[str, bytes]:
        values = await self._redis.call("HMGET", _VALUES, *keys) if keys else []
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}

    async def put(self, key: str, value: bytes, *, overwrite: bool = True) -> bool:
        write = ("HSET" if overwrite else "HSETNX", _VALUES, key, value)
        new, _ = await self._redis.atomically(write, ("ZADD", _KEYS, 0, key))
        return bool(new)

    async def delete(self, key: str) -> None:
        await self._redis.atomically(("HDEL", _VALUES, key), ("ZREM", _KEYS, key))

    async def keys(self, prefix: str) -> list[str]:
        start = prefix.encode()
        # No UTF-8 text holds the byte 0xff, so this is past every key with the prefix.
        found = await self._redis.call("ZRANGEBYLEX", _KEYS, b"[" + start, b"(" + start + b"\xff")
        return [key.decode() for key in found]
