"""One cluster's node on this machine: finding it, and listening where it pushes."""

import asyncio
import contextlib
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

from remora.api import Agent, Metric, RayCluster, RayClusters, RayNode, Unavailable
from remora.api.provisional import has_full_ray, head_address, home_cluster, metrics_setup
from remora_plugins.ray_metrics import discovery
from remora_plugins.ray_metrics.node import LocalNode
from remora_plugins.ray_metrics.registry import Registry
from remora_plugins.ray_metrics.settings import RayMetricsSettings

if TYPE_CHECKING:
    from remora_plugins.ray_metrics.listener import Listener

# The raylet and the GCS wait about 30 s for a listener, and then never push.
_LONGEST_POLL_SECONDS = 10


class Source(ABC):
    def __init__(self, agent: Agent, registry: Registry) -> None:
        self._agent = agent
        self._registry = registry
        self._node: LocalNode | None = None
        self._early_port: int | None = None
        self._listeners: dict[int, Listener] = {}
        self._ray_exports = False
        """Whether Ray's own agent has the port. This outlasts the node, which may come back."""
        self._sees_raylets = False
        self._reported: set[str] = set()
        self._lock = asyncio.Lock()
        self._following = agent.spawn(self._follow())

    @abstractmethod
    async def _locate(self) -> tuple[RayCluster, RayNode] | None: ...

    @abstractmethod
    def _token(self) -> str | None:
        """Return the token that this cluster's processes send."""

    async def listen_early(self, port: int) -> int | None:
        """Listen before the node is there. Zero is any free port."""
        async with self._lock:
            self._early_port = port or None
            with contextlib.suppress(OSError):
                self._early_port = await self._listen(port)
        return self._early_port

    async def measure(self) -> list[Metric]:
        return await self._node.measure() if self._node and not self._ray_exports else []

    def close(self) -> None:
        self._following.cancel()
        for listener in self._listeners.values():
            listener.close()

    async def _follow(self) -> None:
        interval = self._agent.settings(RayMetricsSettings).export_interval
        while True:
            try:
                await self._refresh()
            except Exception as error:  # The next try must come, or the node is never heard.
                self._report_once(f"Ray's node cannot be followed: {error}")
            await asyncio.sleep(min(interval, _LONGEST_POLL_SECONDS))

    async def _refresh(self) -> None:
        if self._node and self._node.has_ended:
            self._node = None
        # Watching the raylet's process spares the GCS, where finding a node lists them all.
        if not (self._node and self._node.is_settled):
            with contextlib.suppress(Unavailable):
                self._node = await self._find_node()
        async with self._lock:
            await self._adjust_listeners()

    async def _find_node(self) -> LocalNode | None:
        if not (found := await self._locate()) or not found[1].alive:
            return None
        cluster, record = found
        if self._node and self._node.record.id == record.id:
            return self._node
        identity, setup = await cluster.identity(), await metrics_setup(cluster, record)
        if setup.raylet_pid:
            self._sees_raylets, self._ray_exports = True, setup.full
        elif self._sees_raylets:
            return None  # It has ended, and the GCS has yet to notice.
        else:
            self._ray_exports = await has_full_ray(self._agent.ray_python)
        return await asyncio.to_thread(LocalNode, self._agent, cluster, identity, record, setup)

    async def _adjust_listeners(self) -> None:
        setup = self._node.setup if self._node else None
        # A raylet that is out of sight may be of either kind, which trying the port tells.
        unseen = setup is not None and setup.raylet_pid is None
        # Ray's own port is not tried again: if we got it while Ray is down, Ray could not start.
        wanted = set() if self._ray_exports else {self._early_port or (setup and setup.port)}
        for port in self._listeners.keys() - wanted:
            self._listeners.pop(port).close()
        for port in filter(None, wanted - self._listeners.keys()):
            try:
                await self._listen(port)
            except OSError as error:
                if unseen:
                    self._ray_exports = True
                elif setup and self._is_news(cause := os.strerror(error.errno or 0).lower()):
                    self._agent.log.warning(
                        "Cannot listen for Ray's metrics on %d: %s.", port, cause
                    )

    async def _listen(self, port: int) -> int:
        from remora_plugins.ray_metrics.listener import Listener

        listener = Listener(self._registry, self._token, self._report_refusal)
        port = await listener.listen(port)
        self._listeners[port] = listener
        self._agent.log.info("Listening for Ray's metrics on 127.0.0.1:%d.", port)
        return port

    def _report_refusal(self, problem: str) -> None:
        """Until its node is found, we may be wrong about whether a cluster has a token."""
        if self._node or not home_cluster(self._agent):
            self._report_once(problem)

    def _report_once(self, problem: str) -> None:
        if self._is_news(problem):
            self._agent.report(problem)

    def _is_news(self, problem: str) -> bool:
        known = problem in self._reported
        self._reported.add(problem)
        return not known


class HomeSource(Source):
    """The cluster at `--gcs-address`. With another store, it is known only by its pushes."""

    async def _locate(self) -> tuple[RayCluster, RayNode] | None:
        home = home_cluster(self._agent)
        node = await home.local_node(fresh=self._sees_raylets or not self._node) if home else None
        return (home, node) if home and node else None

    def _token(self) -> str | None:
        home = home_cluster(self._agent)
        sends_token = home.takes_token if home else self._agent.config.auth
        return self._agent.token if sends_token else None

    async def _refresh(self) -> None:
        await super()._refresh()
        if self._node and self._node.record.is_head and not self._ray_exports:
            try:
                await discovery.write_file(self._agent, Path(self._node.record.session_dir))
            except OSError as error:
                self._report_once(f"{discovery.FILE_NAME} cannot be written: {error.strerror}")


class PrivateSource(Source):
    """A RayJob's own head."""

    def __init__(self, agent: Agent, registry: Registry, temp_dir: Path) -> None:
        super().__init__(agent, registry)
        self._temp_dir = temp_dir

    async def _locate(self) -> tuple[RayCluster, RayNode] | None:
        if not (address := head_address(self._temp_dir)):
            return None
        cluster = self._agent.require(RayClusters).at(address)
        ours = (n for n in await cluster.nodes() if Path(n.session_dir).parent == self._temp_dir)
        return next(((cluster, node) for node in ours), None)

    def _token(self) -> str | None:
        return self._agent.token
