"""`RayCluster`: what one GCS knows."""

import functools
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from remora.api import (
    Agent,
    JobDetails,
    RayActor,
    RayDriver,
    RayIdentity,
    RayNode,
    RayPlacementGroup,
    Unavailable,
)
from remora.api.provisional import RayNodeSetup, RayState, is_loopback, release_of
from remora_plugins.gcs import tables
from remora_plugins.gcs.blobs import GcsBlobs
from remora_plugins.gcs.connection import Connection
from remora_plugins.gcs.wire import Release, json_object

_DASHBOARD_JOB = "_ray_internal_job_info_"
_LISTING_SECONDS = 10.0
_LOCAL_NODE_KEPT_SECONDS = 30.0


class GcsCluster:
    """`outage` says why this GCS is known to be down, which spares each caller a time-out."""

    def __init__(self, agent: Agent, address: str, outage: Callable[[], str | None]) -> None:
        self.address = address
        self.connection = Connection(address, agent.token)
        self.blobs = GcsBlobs(self.connection)
        self.last_identity: RayIdentity | None = None
        self._agent = agent
        self._outage = outage
        self._identified = ""
        self._local_node: RayNode | None = None
        self._local_node_seen = ("", 0.0)

    @property
    def takes_token(self) -> bool:
        return self.connection.sends_token

    @functools.cached_property
    def state(self) -> RayState:
        # Imported here, so that an agent that nobody asks does not carry it.
        from remora_plugins.gcs.state import GcsState

        return GcsState(self)

    async def identity(self) -> RayIdentity:
        session = await self.kv_get("session", "session_name")
        if self.last_identity is None or self._identified != self.connection.cluster_id:
            metadata = json_object(await self.kv_get("cluster", "CLUSTER_METADATA") or b"")
            if not (session and metadata):
                raise Unavailable(f"The Ray cluster at {self.address} is still starting.")
            self._identified = self.connection.cluster_id
            self.last_identity = RayIdentity(
                session=session.decode(),
                version=metadata.get("ray_version", ""),
                commit=metadata.get("git_commit", ""),
            )
        return self.last_identity

    async def release(self) -> Release:
        return release_of((await self.identity()).version)

    async def reconnected(self) -> None:
        await self.connection.next_handshake.wait()

    async def drivers(self, id: str | None = None) -> list[RayDriver]:
        reply = await self.call(
            "GetAllJobInfo",
            listing=id is None,
            id=id,
            skip_submission_info=True,
            skip_running_tasks=True,
        )
        session = (await self._current_identity()).session if reply.jobs else ""
        # Filtered here as well, because an older GCS ignores the filter.
        rows = (row for row in reply.jobs if id is None or _has_id(row, id))
        return sorted((tables.driver(row, session) for row in rows), key=lambda d: d.start_time)

    async def nodes(self) -> list[RayNode]:
        nodes = [tables.node(row) for row in (await self.call("GetAllNodeInfo")).nodes]
        self._local_node = _pick_local(nodes, self._agent.node_name)
        self._local_node_seen = self.connection.cluster_id, time.monotonic()
        return sorted(nodes, key=lambda node: (node.start_time, node.id))

    async def local_node(self, *, fresh: bool = False) -> RayNode | None:
        cluster_id, seen = self._local_node_seen
        recent = time.monotonic() - seen < _LOCAL_NODE_KEPT_SECONDS
        known = self._local_node and self._local_node.alive
        if fresh or not (known and recent and cluster_id == self.connection.cluster_id):
            await self.nodes()
        return self._local_node

    async def node_setups(self) -> dict[str, RayNodeSetup]:
        rows = (await self.call("GetAllNodeInfo")).nodes
        return {row.id.hex(): tables.node_setup(row) for row in rows if not row.dead}

    async def actors(self) -> list[RayActor]:
        from remora_plugins.gcs.state import actors

        return await actors.read(self)

    async def placement_groups(self) -> list[RayPlacementGroup]:
        from remora_plugins.gcs.state import placement_groups

        return await placement_groups.read(self)

    async def free_bundles(self, removed: RayPlacementGroup) -> None:
        from remora_plugins.gcs import bundles

        await bundles.free(self, removed)

    async def dashboard_jobs(self, id: str | None = None) -> Mapping[str, JobDetails | None]:
        keys = [(_DASHBOARD_JOB + (id or "")).encode()]
        if id is None:
            keys = (await self.call("InternalKVKeys", key=keys[0], namespace=b"job")).results
        if not keys:
            return {}
        reply = await self.call(
            "InternalKVMultiGet", listing=id is None, keys=keys, namespace=b"job"
        )
        found = {p.key.decode().removeprefix(_DASHBOARD_JOB): p.value for p in reply.results}
        return {id: _dashboard_job(id, record) for id, record in found.items()}

    async def kv_get(self, namespace: str, key: str) -> bytes | None:
        reply = await self.call("InternalKVGet", key=key.encode(), namespace=namespace.encode())
        return None if reply is None else bytes(reply.value)

    async def kv_put(self, namespace: str, key: str, value: bytes) -> None:
        place: dict[str, Any] = {"key": key.encode(), "namespace": namespace.encode()}
        await self.call("InternalKVPut", value=value, overwrite=True, **place)

    async def _current_identity(self) -> RayIdentity:
        """Return the identity of the cluster that answered the last call."""
        if self.last_identity and self._identified == self.connection.cluster_id:
            return self.last_identity
        return await self.identity()

    async def call(self, name: str, *, listing: bool = False, **fields: Any) -> Any:
        if problem := self._outage():
            raise Unavailable(problem)
        usual = self._agent.config.store_timeout
        if listing:
            # A long list may take a while, but a GCS that is frozen should not cost as much.
            await self.call("InternalKVExists", key=b"ping")
        limit = max(usual, _LISTING_SECONDS) if listing else usual
        return await self.connection.call(name, timeout=limit, **fields)


def _dashboard_job(id: str, stored: bytes) -> JobDetails | None:
    record = json_object(stored)
    try:
        runtime_env = msgspec.json.decode(record.get("runtime_env_json") or "null")
        fields = {"runtime_env": runtime_env, **record, "type": "SUBMISSION", "submission_id": id}
        return msgspec.convert(fields, JobDetails, strict=False)
    except msgspec.MsgspecError:
        return None


def _has_id(row: Any, id: str) -> bool:
    submitted_as = (b"job_submission_id", id.encode())
    return bool(row.id.hex() == id) or any(
        (pair.key, pair.value) == submitted_as for pair in row.config.metadata
    )


def _pick_local(nodes: list[RayNode], our_name: str) -> RayNode | None:
    """Where one machine has several nodes, the agent's name says which is its own."""
    ours = [node for node in nodes if _is_this_machine(node)]
    named = [node for node in ours if node.name == our_name]
    return max(named or ours, key=lambda n: (n.alive, n.is_head, n.start_time), default=None)


def _is_this_machine(node: RayNode) -> bool:
    if is_loopback(node.ip):
        return node.hostname == socket.gethostname()
    try:
        # Only an address of our own can be bound. A name is not looked up, since that may block.
        [(family, kind, _, _, address)] = socket.getaddrinfo(
            node.ip, 0, type=socket.SOCK_DGRAM, flags=socket.AI_NUMERICHOST
        )
    except socket.gaierror:
        return node.hostname == socket.gethostname()
    try:
        with socket.socket(family, kind) as probe:
            probe.bind(address)
    except OSError:
        return False
    return True
