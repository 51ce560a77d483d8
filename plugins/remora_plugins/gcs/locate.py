"""For clients that know only a cluster's GCS: the address that its head has published there."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from remora.api import NotFound, RemoraError, StoreRefused
from remora_plugins.gcs.connection import Connection

_TIMEOUT_SECONDS = 10


def published_address(address: str, token: str | None) -> str:
    # In a thread, because the caller's own may be running an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, _ask(address, token)).result()


async def _ask(address: str, token: str | None) -> str:
    connection = Connection(address, token)
    try:
        reply = await connection.call(
            "InternalKVGet", timeout=_TIMEOUT_SECONDS, namespace=b"dashboard", key=b"dashboard"
        )
    except StoreRefused:
        raise RemoraError(f"The GCS at {address} needs its token; set RAY_AUTH_TOKEN.") from None
    finally:
        connection.close()
    if not (reply and reply.value):
        raise NotFound(f"The GCS at {address} names no agent; pass an agent's URL as --address.")
    return str(reply.value.decode(errors="replace"))
