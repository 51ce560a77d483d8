"""Making sure that no other process runs under this agent's id, as after cloning a machine."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from remora.api import Agent, ConfigError, Node, Unavailable
from remora_plugins.cluster import records
from remora_plugins.cluster.membership import beats_again
from remora_plugins.cluster.peers import Peers, Unreachable
from remora_plugins.cluster.settings import ClusterSettings

_LOCK_PAUSE_SECONDS = 0.1


@contextlib.asynccontextmanager
async def sole_use_of_id(agent: Agent, peers: Peers, own: Node) -> AsyncIterator[None]:
    """Raise `ConfigError` if a copy of this agent runs. Send a heartbeat within the context."""
    settings, key = agent.settings(ClusterSettings), records.agent_key(agent.id)
    async with _lock(agent, own, settings.republish_ms / 1000 + 2 * settings.peer_timeout):
        other = records.read(await agent.store.get_many([key]), key, Node)
        if other and other.state == "alive" and await _is_running(agent, peers, own, other):
            raise ConfigError(
                f"another agent runs with this one's id, on {other.name!r} at {other.url}, so one "
                "state directory is a copy of the other. To give this agent a new identity, start "
                f"it with an empty state directory: move {agent.state_dir} aside, or choose "
                "another with --state-dir."
            )
        yield


async def _is_running(agent: Agent, peers: Peers, own: Node, other: Node) -> bool:
    if other.url != own.url:
        with contextlib.suppress(Unreachable):
            # An earlier address of ours may still lead to us.
            return (await peers.ping(other)).start_time != own.start_time
    # The lock on our state directory shows that whoever used it before is gone.
    if other.instance in (own.instance, None):
        return False
    return await beats_again(agent, other, agent.settings(ClusterSettings).republish_ms)


@contextlib.asynccontextmanager
async def _lock(agent: Agent, own: Node, longest: float) -> AsyncIterator[None]:
    """Of two copies that start at once, one must see the other. A holder may have crashed."""
    key, holder = records.starting_key(agent.id), str(own.instance).encode()
    give_up = time.monotonic() + longest
    while not await agent.store.put(key, holder, overwrite=False):
        if await agent.store.get(key) == holder or time.monotonic() > give_up:
            break
        await asyncio.sleep(_LOCK_PAUSE_SECONDS)
    try:
        yield
    finally:
        with contextlib.suppress(Unavailable):
            await agent.store.delete(key)
