"""Redis as the cluster store, for a fleet of agents with no Ray."""

from contextlib import AbstractAsyncContextManager

from remora.api import Agent, Settings, Store, hookimpl
from remora_plugins.redis.settings import RedisSettings, parse_address

REMORA_API = 1


@hookimpl
def settings_type() -> type[Settings]:
    return RedisSettings


@hookimpl
def open_store(agent: Agent, address: str | None) -> AbstractAsyncContextManager[Store] | None:
    if address is None or not address.lower().startswith(("redis://", "rediss://")):
        return None
    settings = agent.settings(RedisSettings)
    server = parse_address(address, settings)
    # Imported here, because redis-py takes megabytes that other stores do not need.
    from remora_plugins.redis.store import open_redis

    return open_redis(server, settings)
