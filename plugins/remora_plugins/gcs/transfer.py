"""Moving one package to or from the GCS. As a program, it reads one `Request` and does that."""

import asyncio
import contextlib
import math
import os
import sys
import threading
from pathlib import Path

import msgspec

from remora.api import Unavailable
from remora_plugins.gcs.connection import Connection

SCHEME = "gcs://"
CALL_SECONDS = 10
_TRANSFER_SECONDS = 600
_LONGEST_PIN_SECONDS = 2**31 // 1000 - 1  # The GCS counts it in milliseconds, in 32 bits.
_PUT_TRIES = 3


class Request(msgspec.Struct):
    """With a `ttl` the file is put, and without one it is fetched."""

    address: str
    token: str | None
    name: str
    path: str
    ttl: float | None


class Result(msgspec.Struct):
    found: bool = True
    problem: str | None = None
    errno: int | None = None


async def exists(gcs: Connection, name: str) -> bool:
    reply = await gcs.call("InternalKVExists", key=_key(name), timeout=CALL_SECONDS)
    return bool(reply.yes)


async def lease(gcs: Connection, name: str, ttl: float) -> bool:
    # The pin comes first, so that what we then find cannot go before the lease ends.
    seconds = min(max(math.ceil(ttl), 1), _LONGEST_PIN_SECONDS)
    await gcs.call(
        "PinRuntimeEnvURI", uri=SCHEME + name, expiration_s=seconds, timeout=CALL_SECONDS
    )
    return await exists(gcs, name)


async def put(gcs: Connection, name: str, source: Path, ttl: float) -> None:
    content = await asyncio.to_thread(source.read_bytes)
    limit = min(CALL_SECONDS + len(content) / 2**20, _TRANSFER_SECONDS)
    # Pinned before, so that a crash cannot leak the package, and after, for the full lease.
    for _ in range(_PUT_TRIES):
        await lease(gcs, name, ttl)
        await gcs.call(
            "InternalKVPut", key=_key(name), value=content, overwrite=True, timeout=limit
        )
        if await lease(gcs, name, ttl):
            return
    raise Unavailable(f"The GCS at {gcs.address} keeps dropping the package {name}.")


async def _fetch(gcs: Connection, name: str, target: Path) -> bool:
    reply = await gcs.call("InternalKVGet", key=_key(name), timeout=_TRANSFER_SECONDS)
    if reply is not None:
        target.write_bytes(reply.value)
    return reply is not None


def _key(name: str) -> bytes:
    return (SCHEME + name).encode()


async def _perform(request: Request) -> Result:
    gcs = Connection(request.address, request.token)
    try:
        if request.ttl is None:
            return Result(found=await _fetch(gcs, request.name, Path(request.path)))
        await put(gcs, request.name, Path(request.path), request.ttl)
    except Unavailable as error:
        return Result(problem=str(error))
    except OSError as error:
        return Result(problem=error.strerror, errno=error.errno)
    finally:
        gcs.close()
    return Result()


def _exit_with_agent() -> None:
    """The agent keeps our stdin open, so this read returns when the agent dies."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _main() -> None:
    line = sys.stdin.buffer.readline()
    if line.endswith(b"\n"):
        threading.Thread(target=_exit_with_agent, daemon=True).start()
        result = asyncio.run(_perform(msgspec.json.decode(line, type=Request)))
        with contextlib.suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), msgspec.json.encode(result))


if __name__ == "__main__":
    _main()
