"""Reserving through Ray's scheduler, on a node that has an agent to run the job."""

import asyncio
import math
import time
from collections.abc import Callable

from remora.api import (
    Agent,
    BadRequest,
    Bridge,
    Cluster,
    Hold,
    Job,
    JobFailure,
    NotSupported,
    Resources,
    Unavailable,
    now_ms,
)
from remora.api.provisional import Placement
from remora_plugins.resources import bundles
from remora_plugins.resources.amounts import UNSCHEDULABLE, describe
from remora_plugins.resources.cluster_view import NO_AGENT, ClusterView, read_cluster_view
from remora_plugins.resources.groups import HOLD_KIND, GroupName, Groups, node_of, require_home
from remora_plugins.resources.shared_read import SharedRead
from remora_plugins.resources.sweep import Sweeper

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 1.0
_VIEW_MAX_AGE_SECONDS = 1.0
_MARKER_TURN_SECONDS = 3
_REFUSAL_SECONDS = 15
_AGENT_START_MS = 60_000


class RayReservations:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        sweep_due = asyncio.Event()
        self._groups = Groups(agent, sweep_due.set)
        self._view = SharedRead(lambda: read_cluster_view(agent))
        self._offers: dict[str, dict[str, float]] = {}
        """When an attempt was offered to which nodes. If it is still here, they refused it."""
        self.sweeper = Sweeper(agent, self._groups, sweep_due)

    async def check(self, wanted: Resources) -> None:
        self._agent.require(Bridge)
        if wanted.labels:
            home = require_home(self._agent)
            _check_selectors_exist((home.last_identity or await home.identity()).version)

    async def reserve(
        self, job: Job, wanted: Resources, explain: Callable[[str], None]
    ) -> Placement:
        explain(f"Waiting for Ray to reserve {describe(wanted)}.")
        name = await self._hold(job)
        while True:
            try:
                return await self._wait_for_place(job, wanted, name, explain)
            except Unavailable as error:
                explain(f"Waiting for {describe(wanted)}. {error}")
                await asyncio.sleep(_LONGEST_PAUSE_SECONDS)
            except (BadRequest, NotSupported) as error:
                raise JobFailure(
                    f"Ray cannot reserve {describe(wanted)}. {error}", UNSCHEDULABLE
                ) from None

    async def release(self, hold: Hold) -> None:
        await self._groups.wait_for_change(hold.key)
        bridge = self._agent.find(Bridge)
        # Check the GCS first, because starting a bridge is slow and may be what is failing.
        if (bridge and bridge.running) or hold.key in await self._groups.live.now():
            await self._groups.remove(hold.key)

    async def _hold(self, job: Job) -> str:
        """Return the name of the attempt's group, which another agent may have chosen."""
        holds, plugin = self._agent.holds, self._agent.plugin
        for hold in holds.held(plugin=plugin, owner=job.attempt_key):
            if hold.kind == HOLD_KIND:
                return hold.key
        name = str(GroupName.of(self._agent, job))
        await holds.take([Hold(plugin, job.attempt_key, HOLD_KIND, name)])
        return name

    async def _wait_for_place(
        self, job: Job, wanted: Resources, name: str, explain: Callable[[str], None]
    ) -> Placement:
        asked, changed, pause = None, -math.inf, _FIRST_PAUSE_SECONDS
        while True:
            view = await self._view.since(time.monotonic() - _VIEW_MAX_AGE_SECONDS)
            obstacles = self._obstacles(job, view)
            excluded = obstacles.keys() - _nodes_awaiting_agent(job, view, obstacles)
            request = _request(job, wanted, view, excluded)

            node_id = None
            if request is None:
                if name in await self._groups.live.since(max(changed, time.monotonic() - pause)):
                    await self._groups.remove(name)
                    changed = time.monotonic()
                asked = None
            elif request != asked:
                node_id = await self._groups.place(name, request.bundle, request.selector)
                asked, changed = request, time.monotonic()
            else:
                live = await self._groups.live.since(max(changed, time.monotonic() - pause))
                if name in live:
                    node_id = node_of(live[name])
                else:
                    asked = None  # The head was replaced, or someone removed the group.

            if node_id in excluded:
                await self._groups.remove(name)
                asked, changed = None, time.monotonic()
            elif node_id and node_id == view.own_node:
                return await self._groups.placement_here(name, wanted.amounts)
            elif node_id and (peer := await self._reachable_peer(node_id, view)):
                self._note_offer(job.attempt_key, node_id)
                return Placement(agent_id=peer)
            explain(bundles.why_waiting(wanted, view.nodes, obstacles))
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)

    def _obstacles(self, job: Job, view: ClusterView) -> dict[str, str]:
        if pinned := _why_pinned(job):
            return {node.id: pinned for node in view.nodes if node.id != view.own_node}
        lately = time.monotonic() - _REFUSAL_SECONDS
        offers = self._offers.get(job.attempt_key, {})
        refused = [node_id for node_id, when in offers.items() if when > lately]
        return dict.fromkeys(refused, "its agent refused the job") | view.obstacles

    async def _reachable_peer(self, node_id: str, view: ClusterView) -> str | None:
        """Ask the peer itself, not its heartbeat: an offered job is stuck until it answers."""
        peer = view.agents.get(node_id)
        return peer if peer and await self._agent.require(Cluster).answers(peer) else None

    def _note_offer(self, attempt_key: str, node_id: str) -> None:
        def forget() -> None:
            if self._offers.get(attempt_key) is offers:
                del self._offers[attempt_key]

        offers = self._offers.get(attempt_key, {}) | {node_id: time.monotonic()}
        self._offers[attempt_key] = offers
        asyncio.get_running_loop().call_later(_REFUSAL_SECONDS, forget)


def _why_pinned(job: Job) -> str | None:
    if job.handed_from:
        return "the job has moved once and stays where it is"
    if job.files:
        return "the job stays with the files of its earlier attempts"
    return None


def _nodes_awaiting_agent(job: Job, view: ClusterView, obstacles: dict[str, str]) -> set[str]:
    """Return the nodes that the autoscaler may have just started for this job.

    If the job excluded one while its agent starts, the autoscaler would add another.
    """
    since = max(job.waiting_since or job.start_time, now_ms() - _AGENT_START_MS)
    return {n.id for n in view.nodes if n.start_time > since and obstacles.get(n.id) == NO_AGENT}


def _request(
    job: Job, wanted: Resources, view: ClusterView, excluded: set[str]
) -> bundles.Request | None:
    if _why_pinned(job) and view.own_node is None:
        return None  # Or the autoscaler would add nodes that the job cannot use.
    if bundles.has_selectors(view.ray_version):
        only = view.own_node if _why_pinned(job) else None
        return bundles.by_selector(wanted, excluded, only)
    if wanted.labels:
        _check_selectors_exist(view.ray_version)
    turn = int(time.monotonic() / _MARKER_TURN_SECONDS)
    return bundles.by_marker(wanted, view.nodes, excluded, turn)


def _check_selectors_exist(version: str) -> None:
    if not bundles.has_selectors(version):
        raise BadRequest(
            f"The entrypoint_label_selector needs Ray 2.49 or newer, and this cluster runs "
            f"{version}; ask for a custom resource in entrypoint_resources instead."
        )
