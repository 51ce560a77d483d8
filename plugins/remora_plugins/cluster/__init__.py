"""Many agents on one store: who is there, whose job is whose, and passing requests on."""

from collections.abc import AsyncIterator, Iterable, Sequence

from remora.api import Agent, Cluster, Route, Settings, hookimpl, time_limit
from remora_plugins.cluster import heartbeat
from remora_plugins.cluster.routes import table
from remora_plugins.cluster.service import SharedCluster
from remora_plugins.cluster.settings import ClusterSettings
from remora_plugins.cluster.standalone import Standalone

REMORA_API = 1


@hookimpl
def settings_type() -> type[Settings]:
    return ClusterSettings


@hookimpl
def journal_migrations() -> Sequence[str]:
    return heartbeat.MIGRATIONS


@hookimpl
def routes() -> Iterable[Route]:
    return table


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    shared = SharedCluster(agent) if agent.store.shared else None
    service: Cluster = shared or Standalone(agent)
    agent.provide(Cluster, service)
    if shared:
        agent.provide(SharedCluster, shared)
    yield
    if shared:
        await shared.leave()


@hookimpl
@time_limit(None)
async def recover(agent: Agent) -> None:
    if shared := agent.find(SharedCluster):
        await shared.join()
