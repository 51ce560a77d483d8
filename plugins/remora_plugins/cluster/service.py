"""The `Cluster` service on a shared store."""

import asyncio
import contextlib
from collections.abc import Sequence

import msgspec
from aiohttp import web

from remora.api import Agent, Conflict, Hold, Job, Jobs, Node, RemoraError, Unavailable
from remora.api.provisional import home_cluster
from remora_plugins.cluster.directory import Directory, unreachable
from remora_plugins.cluster.forwarding import Forwarder
from remora_plugins.cluster.heartbeat import Heartbeat
from remora_plugins.cluster.ids import Ids
from remora_plugins.cluster.listing import Listing
from remora_plugins.cluster.peers import Peers, Silent
from remora_plugins.cluster.publisher import Publisher
from remora_plugins.cluster.report import OwnNode

_LEAVE_SECONDS = 1.0
_LOOPBACK_CHECK_SECONDS = 60
# The peer fetches the job's packages before it answers an offer, and starts over if we hang up.
_OFFER_PATIENCE = 600


class Offer(msgspec.Struct):
    job: Job
    holds: Sequence[Hold]


class Gone(RemoraError):
    status = 410
    code = "agent_dead"


class SharedCluster:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._peers = Peers(agent)
        self._forwarder = Forwarder(agent, self._peers)
        self.own = OwnNode(agent)
        self._heartbeat = Heartbeat(agent, self.own)
        self._publisher = Publisher(agent, self._heartbeat)
        self._directory = Directory(agent, self._peers)
        self._ids = Ids(agent, self._heartbeat, self._publisher, self._directory, self._peers)
        listing = Listing(agent, self._directory, self._peers, self._ids)
        self.claim = self._ids.claim
        self.find = self._ids.find
        self.answer = self._ids.answer
        self.forget = self._directory.forget
        self.jobs = listing.everything
        self.page = listing.page

    async def join(self) -> None:
        """Register before the first request, if the store is there."""
        if not await self._heartbeat.beat():
            self._agent.spawn(self._heartbeat.beat_when_possible())
        self._agent.supervise(self._heartbeat.keep_beating)
        self._agent.supervise(self._publisher.keep_publishing)
        self._agent.supervise(self._look_for_company)

    async def leave(self) -> None:
        """Leave the latest statuses behind, since peers will answer from them."""
        with contextlib.suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_LEAVE_SECONDS):
                await self._heartbeat.say_goodbye()
                jobs = self._agent.find(Jobs)
                while jobs and not await self._publisher.publish_batch(jobs):
                    pass

    async def nodes(self, *, trusting: bool = True) -> list[Node]:
        known = [node for node in await self._directory.others() if node.state != "dead"]
        others = await self._directory.survey(known, trusting=trusting)
        return sorted([await self.own.refresh(), *others], key=lambda node: (node.name, node.id))

    async def answers(self, agent_id: str) -> bool:
        try:
            await self._reach(agent_id)
        except (Silent, Gone):
            return False
        return True

    async def forward(self, request: web.Request, agent_id: str) -> web.StreamResponse:
        return await self._forwarder.forward(request, await self._reach(agent_id))

    async def forward_job(self, request: web.Request, job: Job) -> web.StreamResponse:
        try:
            return await self.forward(request, job.owner)
        except Gone as death:
            # A dead agent's jobs have all ended, and their ids must not be lost with it.
            if request.method == "POST":
                return web.json_response({"stopped": False})
            if request.method == "DELETE":
                await self._ids.delete_for_dead_owner(job)
                return web.json_response({"deleted": True})
            raise Gone(f"{death} The log and files of {job.id!r} were kept only there.") from None

    async def relay_log(self, job: Job, socket: web.WebSocketResponse) -> None:
        await self._forwarder.relay_log(job, await self._reach(job.owner), socket)

    async def hand_over(self, job: Job, holds: Sequence[Hold]) -> bool:
        assert job.handing_to
        try:
            node = await self._reach(job.handing_to)
            ask = self._peers.call(node, "offer", Offer(job, holds), None, patience=_OFFER_PATIENCE)
            await self._peers.while_alive(node, ask)
        except (Conflict, Gone) as refusal:
            self._agent.log.info("Job %s is not handed over: %s", job.uid, refusal)
            return False
        return True

    async def _reach(self, agent_id: str) -> Node:
        """Return an agent that has just answered. Raises `Gone` if it is dead."""
        node = await self._directory.get(agent_id)
        try:
            if node.state != "dead":
                await self._peers.confirm(node)
                return node
        except Silent as silence:
            [node] = await self._directory.judge([unreachable(node, silence)])
            if node.state != "dead":
                raise
        raise Gone(node.state_message)

    async def _look_for_company(self) -> None:
        """On loopback, look out for a second node, until there is one to warn about."""
        while self._directory.must_warn_of_loopback:
            with contextlib.suppress(Unavailable):
                await self._directory.others()
                home = home_cluster(self._agent)
                if home and sum(node.alive for node in await home.nodes()) > 1:
                    self._directory.warn_of_loopback()
            await asyncio.sleep(_LOOPBACK_CHECK_SECONDS)
