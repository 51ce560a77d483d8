"""Ray's GCS: as the cluster store, and as the way to ask any Ray cluster what it knows.

grpclib and protobuf are imported only once a GCS is used, so that other agents do not carry them.
"""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from typing import TYPE_CHECKING

from remora.api import Agent, ConfigError, RayClusters, Store, hookimpl
from remora.api.provisional import split_address

if TYPE_CHECKING:
    from remora_plugins.gcs.cluster import GcsCluster

REMORA_API = 1


class Clusters:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._known: dict[str, GcsCluster] = {}
        self.home: GcsCluster | None = None

    def at(self, address: str) -> GcsCluster:
        from remora_plugins.gcs.cluster import GcsCluster

        def outage() -> str | None:
            return self._agent.store_problem if self._known.get(address) is self.home else None

        if address not in self._known:
            self._known[address] = GcsCluster(self._agent, address, outage)
        return self._known[address]

    async def disconnect(self, address: str) -> None:
        if address in self._known and self._known[address] is not self.home:
            self._known.pop(address).connection.close()

    def close(self) -> None:
        for cluster in self._known.values():
            cluster.connection.close()


@hookimpl
def locate_agent(address: str, token: str | None) -> str:
    from remora_plugins.gcs.locate import published_address

    return published_address(address, token)


@hookimpl
def open_store(agent: Agent, address: str | None) -> AbstractAsyncContextManager[Store] | None:
    if address is None or "://" in address:
        return None
    try:
        split_address(address)
    except ValueError:
        # Not quoted, because it may be a mistyped URL with a password in it.
        raise ConfigError("gcs_address is neither HOST:PORT nor a redis:// URL.") from None
    return _open(agent, address)


@asynccontextmanager
async def _open(agent: Agent, address: str) -> AsyncIterator[Store]:
    from remora_plugins.gcs.store import GcsStore

    with closing(_clusters(agent)) as clusters:
        home = clusters.home = clusters.at(address)
        yield GcsStore(home.connection, home.blobs)


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    clusters = _clusters(agent)
    yield
    if clusters.home is None:
        clusters.close()


def _clusters(agent: Agent) -> Clusters:
    if (clusters := agent.find(Clusters)) is None:
        clusters = Clusters(agent)
        service: RayClusters = clusters
        agent.provide(RayClusters, service)
        agent.provide(Clusters, clusters)
    return clusters
