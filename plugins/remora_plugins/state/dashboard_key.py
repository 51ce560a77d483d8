"""Putting our address where Ray's clients look for the dashboard, given only a GCS address."""

import asyncio
import contextlib
from urllib.parse import urlsplit

from remora.api import Agent, RayCluster, Unavailable
from remora.api.provisional import home_cluster, split_address

_NAMESPACE = _KEY = "dashboard"
_RETRY_SECONDS = 1.0
_PROBE_SECONDS = 30.0


async def keep_published(agent: Agent) -> None:
    """Publish once for each connection to the GCS, since a new one may lead to a new head."""
    home, url = home_cluster(agent), urlsplit(agent.url)
    if home is None:
        return
    if url.scheme != "http":
        agent.log.info("Ray's clients assume plain HTTP, so give them this agent's https:// URL.")
        return
    while True:
        publishing = agent.spawn(_publish(agent, home, url.netloc))
        await home.reconnected()
        publishing.cancel()


async def _publish(agent: Agent, home: RayCluster, address: str) -> None:
    while True:
        with contextlib.suppress(Unavailable):
            # Ray writes the key itself before it starts the head's node, so we write after it.
            if any(node.is_head for node in await home.nodes()):
                local = await home.local_node()
                if local and local.is_head:
                    await _take_key(agent, home, address)
                return
        await asyncio.sleep(_RETRY_SECONDS)


async def _take_key(agent: Agent, home: RayCluster, address: str) -> None:
    current = (await home.kv_get(_NAMESPACE, _KEY) or b"").decode(errors="replace")
    if current == address:
        return
    # A head with no dashboard fills the key too, with an address where anything may listen.
    # Only a real dashboard has a "webui:url".
    if await home.kv_get(_NAMESPACE, "webui:url") and await _is_listening(current):
        agent.log.info("Ray's dashboard answers at %s, so clients keep going there.", current)
        while await _is_listening(current):  # noqa: ASYNC110
            await asyncio.sleep(_PROBE_SECONDS)
    await home.kv_put(_NAMESPACE, _KEY, address.encode())
    agent.log.info("Ray's clients now find this agent from the GCS address.")


async def _is_listening(address: str) -> bool:
    try:
        async with asyncio.timeout(5):
            _, writer = await asyncio.open_connection(*split_address(address))
    except (OSError, ValueError):
        return False
    writer.close()
    return True
