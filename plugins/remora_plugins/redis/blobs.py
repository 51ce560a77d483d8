"""Blobs: each is one hash of numbered chunks, so that one expiry covers all of it."""

import asyncio
import contextlib
import itertools
import math
import uuid
from pathlib import Path

from remora.api import Unavailable
from remora_plugins.redis.connection import Connection

_BLOB = "remora:1:blob:"
_UPLOAD = "remora:1:upload:"
_CHUNK_BYTES = 256 * 1024
_ABANDONED_UPLOAD_MS = 60_000

# Scripts, because the flag that makes PEXPIRE extend-only needs Redis 7.
_LEASE = """
    local left = redis.call('PTTL', KEYS[1])
    if left == -2 then return 0 end
    if left < tonumber(ARGV[1]) then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
    return 1
"""
_COMMIT = """
    if redis.call('HLEN', KEYS[1]) ~= tonumber(ARGV[2]) then return 0 end
    local left = redis.call('PTTL', KEYS[2])
    redis.call('HSET', KEYS[1], 'upload', KEYS[1])
    redis.call('RENAME', KEYS[1], KEYS[2])
    redis.call('PEXPIRE', KEYS[2], string.format('%d', math.max(left, tonumber(ARGV[1]))))
    return 1
"""


class RedisBlobs:
    def __init__(self, connection: Connection) -> None:
        self._redis = connection

    async def put(self, name: str, source: Path, ttl: float) -> None:
        upload = _UPLOAD + uuid.uuid4().hex
        try:
            await self._upload(name, source, ttl, upload)
        except Unavailable:
            # If it has filled the server's memory, no agent can write until it is gone.
            with contextlib.suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(1):
                    await self._redis.call("DEL", upload)
            raise

    async def fetch(self, name: str, target: Path) -> bool:
        while upload := await self._redis.call("HGET", _BLOB + name, "upload"):
            whole = False
            try:
                if whole := await self._copy(name, upload, target):
                    return True
            finally:
                if not whole:
                    target.unlink(missing_ok=True)
        return False

    async def lease(self, name: str, ttl: float) -> bool:
        return bool(await self._redis.call("EVAL", _LEASE, 1, _BLOB + name, _ms(ttl)))

    async def names(self) -> list[str]:
        found: set[bytes] = set()
        cursor = 0
        while True:
            cursor, keys = await self._redis.call(
                "SCAN", cursor, "MATCH", f"{_BLOB}*", "COUNT", 1000
            )
            found.update(keys)
            if not cursor:
                return sorted(key.decode().removeprefix(_BLOB) for key in found)

    async def _upload(self, name: str, source: Path, ttl: float, upload: str) -> None:
        chunks = 0
        with source.open("rb") as file:
            while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                await self._redis.atomically(
                    ("HSET", upload, chunks, chunk), ("PEXPIRE", upload, _ABANDONED_UPLOAD_MS)
                )
                chunks += 1
        if not await self._redis.call("EVAL", _COMMIT, 2, upload, _BLOB + name, _ms(ttl), chunks):
            raise Unavailable(f"Redis lost a part of {name} during its upload.")

    async def _copy(self, name: str, upload: bytes, target: Path) -> bool:
        """Return False if the blob expires, or another upload replaces it, on the way."""
        with target.open("wb") as file:
            for number in itertools.count():
                current, chunk = await self._redis.call("HMGET", _BLOB + name, "upload", number)
                if current != upload or chunk is None:
                    break
                await asyncio.to_thread(file.write, chunk)
        return bool(current == upload)


def _ms(seconds: float) -> int:
    return math.ceil(seconds * 1000)
