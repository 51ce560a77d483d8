"""What plugins can ask of a Ray cluster. The agent itself never imports Ray."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from remora.api.agent import Agent
from remora.api.cluster import Cluster, Node
from remora.api.ray_state import RayState
from remora.api.stores import Blobs
from remora.model.errors import NotSupported
from remora.model.job_views import JobDetails
from remora.model.marks import provisional
from remora.model.ray import RayActor, RayDriver, RayIdentity, RayNode, RayPlacementGroup


class RayCluster(Protocol):
    """One cluster's GCS. Calls have a time limit, and raise `Unavailable` without an answer."""

    @property
    def address(self) -> str: ...

    @property
    @provisional
    def last_identity(self) -> RayIdentity | None:
        """The identity as last seen, without a call."""

    @property
    @provisional
    def takes_token(self) -> bool:
        """Whether the cluster took our token, as last seen, without a call."""

    @property
    def blobs(self) -> Blobs:
        """Packages where Ray's workers look for them: the blob `x.zip` is `gcs://x.zip`."""

    @property
    @provisional
    def state(self) -> RayState:
        """Its tasks, workers, objects and use of resources."""

    async def identity(self) -> RayIdentity: ...

    @provisional
    async def reconnected(self) -> None:
        """Send nothing, and return when another call next connects, perhaps to a new cluster."""

    async def drivers(self, id: str | None = None) -> list[RayDriver]:
        """Return every driver, or those with this Ray job id or submission id."""

    async def nodes(self) -> list[RayNode]: ...

    async def local_node(self, *, fresh: bool = False) -> RayNode | None:
        """Return the node that this agent runs beside. Unless `fresh`, it may be 30 s old."""

    async def actors(self) -> list[RayActor]: ...

    async def placement_groups(self) -> list[RayPlacementGroup]: ...

    @provisional
    async def free_bundles(self, removed: RayPlacementGroup) -> None:
        """Have the living nodes give up whatever they still keep for a removed group."""

    @provisional
    async def dashboard_jobs(self, id: str | None = None) -> Mapping[str, JobDetails | None]:
        """Return the jobs of Ray's own dashboard by submission id; None for an unreadable one."""

    async def kv_get(self, namespace: str, key: str) -> bytes | None: ...

    async def kv_put(self, namespace: str, key: str, value: bytes) -> None: ...


class RayClusters(Protocol):
    """The service through which Ray clusters are reached."""

    @property
    def home(self) -> RayCluster | None:
        """The cluster at `--gcs-address`, if that is a GCS."""

    def at(self, address: str) -> RayCluster:
        """Return the cluster whose GCS is at HOST:PORT. Nothing is sent until it is used."""

    async def disconnect(self, address: str) -> None:
        """Drop the connection to a cluster that is gone."""


class Bridge(Protocol):
    """The service that runs code under the node's Ray interpreter, connected to the cluster."""

    @property
    @provisional
    def running(self) -> bool: ...

    async def call(self, script: Path, function: str, *, timeout: float, **arguments: Any) -> Any:
        """Call a function of a Python file in the bridge. Arguments and result travel as JSON.

        The file cannot import Remora, and each call has a thread of its own. A call goes on when
        its caller is cancelled. One that overruns `timeout` ends the bridge and all calls in it.
        A ValueError comes back as `BadRequest` and an ImportError as `NotSupported`. Ray's errors,
        ConnectionError, TimeoutError and the bridge's own failure come back as `Unavailable`.
        """


def home_cluster(agent: Agent) -> RayCluster | None:
    """Return the cluster at `--gcs-address`, if that is a GCS."""
    clusters = agent.find(RayClusters)
    return clusters.home if clusters else None


def require_home(agent: Agent) -> RayCluster:
    if home := home_cluster(agent):
        return home
    raise NotSupported("This agent has no Ray cluster; give it Ray's GCS as --gcs-address.")


async def agents_by_ray_node(agent: Agent, *, with_own: bool = False) -> dict[str, Node]:
    """Return the other agents, by the id of the Ray node that each runs beside."""
    cluster = agent.find(Cluster)
    peers = await cluster.nodes() if cluster else []
    # A node has several after a reinstall, and the latest of the living is the one that works.
    ranked = sorted(peers, key=lambda peer: (peer.state == "alive", peer.heartbeat_time))
    wanted = (peer for peer in ranked if with_own or peer.id != agent.id)
    return {peer.ray_node_id: peer for peer in wanted if peer.ray_node_id}


def release_of(version: str) -> tuple[int, ...]:
    """Return the first two numbers of a version of Ray, to compare with ones like `(2, 41)`."""
    return tuple(map(int, re.findall("[0-9]+", version)[:2]))


def auth_variables(agent: Agent, address: str) -> dict[str, str]:
    """Return what a process needs to join a cluster. Ray's default differs between versions."""
    clusters = agent.find(RayClusters)
    takes_token = clusters.at(address).takes_token if clusters else agent.token
    return {"RAY_AUTH_MODE": "token" if takes_token else "disabled"}


def find_raylet(node: RayNode) -> int | None:
    """Return the process id of a node's raylet; None if it is in another container. This blocks."""
    # An older Ray does not pass its raylet the node's id.
    marks = {f"--session_dir={node.session_dir}", f"--node-name={node.name}"}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_bytes() == b"raylet\n":
                words = (process / "cmdline").read_text(errors="replace").split("\0")
                ids = [word for word in words if word.startswith("--node_id=")]
                if ids == [f"--node_id={node.id}"] or (not ids and marks <= set(words)):
                    return int(process.name)
    return None
