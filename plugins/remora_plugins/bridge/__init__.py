"""Runs code under the node's own Ray, in a helper that lives only while it is needed."""

from collections.abc import AsyncIterator

from remora.api import Agent, Bridge, Settings, hookimpl
from remora_plugins.bridge.service import BridgeSettings, OnDemandBridge

REMORA_API = 1


@hookimpl
def settings_type() -> type[Settings]:
    return BridgeSettings


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    bridge: Bridge = OnDemandBridge(agent)
    agent.provide(Bridge, bridge)
    yield
