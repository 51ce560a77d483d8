"""Reserving through Ray's scheduler, on a node that has an agent to run the job.

Ray has no order among the groups that wait. So a group is asked for a line and not for a job, and
once it is placed, or its job has ended, the plan says who gets it.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence

from remora.api import (
    Agent,
    BadRequest,
    Bridge,
    Hold,
    Job,
    JobFailure,
    Jobs,
    Node,
    NotSupported,
    RayNode,
    RemoraError,
    Unavailable,
    now_ms,
)
from remora.api.provisional import Placement, require_home
from remora_plugins.resources import bundles, reasons
from remora_plugins.resources.amounts import UNSCHEDULABLE, describe, in_units
from remora_plugins.resources.cluster_view import ClusterView, read_cluster_view
from remora_plugins.resources.exchange import Holdings, takes_part
from remora_plugins.resources.groups import HOLD_KIND, Groups, node_of
from remora_plugins.resources.lines import Need, Shape
from remora_plugins.resources.orders import STEADY_SECONDS, Order, Orders
from remora_plugins.resources.plan import DEPTH, Outlook, Plan, Start
from remora_plugins.resources.pool import Group, Pool
from remora_plugins.resources.rays_work import RaysWork
from remora_plugins.resources.rooms import Claim, Room
from remora_plugins.resources.scheduler import Scheduler, must_stay
from remora_plugins.resources.stranded import StrandedBundles
from remora_plugins.resources.sweep import Sweeper

_RETRY_SECONDS = 1.0
_SPARE_SECONDS = 0.25
_PROMISED_SPARE_SECONDS = 1.0
_AGENT_START_MS = 60_000
_GROUPS_WAITING = 64


class RayReservations(Scheduler):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        sweep_due = asyncio.Event()
        self._groups = Groups(agent, sweep_due.set)
        self.pool = Pool(agent, self._groups, self._wake)
        self._orders = Orders(agent, self._groups, self.pool, self._wake_in, self._refuse)
        self._rays_work = RaysWork()
        self._view: ClusterView | None = None
        self._nodes: list[RayNode] = []
        self._timer: asyncio.TimerHandle | None = None
        self.sweeper = Sweeper(agent, self._groups, self.pool, sweep_due)
        self.stranded = StrandedBundles(agent, self._groups.changed)

    async def recover(self) -> None:
        """Count the groups of our jobs, and give up those that no job had yet."""
        holds, jobs = self._agent.holds, self._agent.find(Jobs)
        held = [hold for hold in holds.held(plugin=self._agent.plugin) if hold.kind == HOLD_KIND]
        of_jobs = {hold.key: hold.owner for hold in held if hold.owner != hold.key}
        for name, owner in of_jobs.items():
            job = jobs.by_uid(owner.rpartition("-")[0]) if jobs else None
            shape, here = Shape.of(job.resources if job else None), not (job and job.handing_to)
            self.pool.add(Group(name, shape, owner=owner, here=here, on_disk=True))
        if own := [hold for hold in held if hold.owner == hold.key]:
            unused = [hold.owner for hold in own if hold.key not in of_jobs]
            self._agent.spawn(holds.release(unused, moved=[h for h in own if h.key in of_jobs]))

    async def check(self, job: Job) -> None:
        self._agent.require(Bridge)
        if job.resources and job.resources.labels:
            home = require_home(self._agent)
            bundles.check_selectors_exist((home.last_identity or await home.identity()).version)

    async def reserve(self, job: Job, explain: Callable[[str], None]) -> Placement:
        need = Need(Shape.of(job.resources), only=self._agent.id if must_stay(job) else None)
        while True:
            explain(f"{reasons.waiting_for(need)}.")
            try:
                return await self._reserve(job, need)
            except Unavailable as error:
                self._slots.vacate(self._slots.rank(job))
                explain(f"{reasons.waiting_for(need)}. {error}")
                await asyncio.sleep(_RETRY_SECONDS)
            except (BadRequest, NotSupported) as error:
                wanted = describe(need.shape.resources) or "room"
                raise JobFailure(f"Ray cannot reserve {wanted}. {error}", UNSCHEDULABLE) from None

    async def release(self, hold: Hold) -> None:
        if await self.pool.still_needs(hold):
            return
        await self._groups.wait_for_change(hold.key)
        bridge = self._agent.find(Bridge)
        # Check the GCS first, because starting a bridge is slow and may be what is failing.
        if (bridge and bridge.running) or hold.key in await self._groups.live.now():
            await self._groups.remove(hold.key)

    async def _reserve(self, job: Job, need: Need) -> Placement:
        chosen = self._agent.id
        if not await self._has_group_here(job, need.shape):
            chosen = await self._wait_for_turn(job, need)
        group = self.pool.in_use.get(job.attempt_key)
        if group:
            try:
                await self.pool.record(group)
            except Unavailable:
                self._transfers.end(job.attempt_key, offered=False)
                if not group.on_disk:
                    self.pool.give_back(job.attempt_key)
                raise
        if group is None or chosen != self._agent.id:
            return Placement(agent_id=chosen)
        amounts = need.shape.resources.amounts
        group.placement = group.placement or await self._groups.placement_here(group.name, amounts)
        return group.placement

    async def _has_group_here(self, job: Job, shape: Shape) -> bool:
        """Check a group that came with the job, or that it had before a restart or an error."""
        holds, slots, key = self._agent.holds, self._slots, job.attempt_key
        held = holds.held(plugin=self._agent.plugin, owner=key)
        if (hold := next((hold for hold in held if hold.kind == HOLD_KIND), None)) is None:
            return False
        self._transfers.note_arrival(job)
        if key not in self.pool.in_use:
            group = Group(hold.key, shape, owner=key, here=True, on_disk=True)
            group.changed = time.monotonic()
            self.pool.add(group)
        # At once, because its slot was kept only while it was on its way.
        if (
            job.handed_from
            and not slots.draining
            and (slots.running < slots.limit or not slots.limit)
        ):
            slots.occupy(slots.rank(job))
        self._wake()
        own = await require_home(self._agent).local_node()
        listed = (await self._groups.live.now()).get(hold.key)
        group = self.pool.in_use[key]
        group.here = bool(own and listed and node_of(listed) == own.id)
        if own and group.here:
            group.node = self.pool.own_node = own.id
            self._agent.spawn(self._groups.start_bridge())
            return True
        slots.vacate(slots.rank(job))
        if listed:
            await self._groups.remove(hold.key)
        await holds.release([], moved=[hold])
        self.pool.give_back(key)
        return False

    @property
    def _idle(self) -> bool:
        return not (self._lines or self.pool.unused)

    @property
    def _trouble(self) -> str | None:
        return self._survey.outage or self._orders.problem

    def _needs_survey(self, need: Need) -> bool:
        return True

    async def _read_cluster(self, whole: bool) -> Sequence[Node]:
        if not whole:
            self._view, self.exchange.taken_by_ray = None, {}
            own = await require_home(self._agent).local_node()
            self._nodes, self.pool.own_node = ([own], own.id) if own and own.alive else ([], None)
            return []
        view = self._view = await read_cluster_view(self._agent, self._groups)
        self._nodes, self.pool.own_node = view.nodes, view.own_node
        self._rays_work.update(view)
        self.exchange.taken_by_ray = {
            p.id: self._rays_work.taken(id) for id, p in view.peers.items()
        }
        self.pool.observe(view.groups, view.began)
        return list(view.peers.values())

    def _rooms(self) -> list[Room]:
        rooms = {node.id: self._room(node) for node in self._nodes}
        for group in self.pool.unused.values():
            if group.node in rooms and group.node != self.pool.own_node:
                rooms[group.node].spares[group.shape] += 1
        for room in rooms.values():
            spare = Counter[str]()
            for shape in room.spares.elements():
                spare.update(dict(shape.amounts))
            room.free |= spare  # What Ray has granted counts, whatever the figures say.
        return list(rooms.values())

    def _room(self, node: RayNode) -> Room:
        view, total = self._view, in_units(node.resources)
        peer = view.peers.get(node.id) if view else None
        agent = self._agent.id if node.id == self.pool.own_node else peer.id if peer else None
        room = Room(
            id=node.id,
            name=node.name,
            agent=agent,
            total=total,
            labels=node.labels,
            free=total.copy(),
        )
        if view:
            room.obstacle = view.obstacles.get(node.id)
            room.free.subtract(self._rays_work.used.get(node.id, {}))
            for demand in self._rays_work.waiting[node.id]:
                room.set_aside(Claim(demand))
        elif told := [heard for heard in self.exchange.all_heard() if heard.asking]:
            room.set_aside(Claim(max(told, key=lambda heard: heard.time_ns).taken_by_ray))
        if not self._complete(room) and view:
            room.free = view.available.get(node.id, total).copy()
            if peer and takes_part(self._agent, peer):
                room.obstacle = room.obstacle or reasons.SILENT
            room.tells_of_slots = False
        return room

    def _holdings(self) -> Holdings:
        held = Counter[str]()
        for group in self.pool.in_use.values():
            held.update(dict(group.shape.amounts) if group.here else {})
        unused, here = self.pool.unused.values(), self.pool.own_node
        return Holdings(
            held=dict(held), spares=[g.shape for g in unused if here and g.node == here]
        )

    def _grant(self, start: Start) -> bool:
        need, room = start.line.need, start.room
        if self._survey.outage:
            return False
        if group := next(iter(self._spares(start)), None):
            self.pool.assign(group, start.waiter.key)
            return True
        if room.agent == self._agent.id:
            return need == Need(Shape(), only=room.agent)  # Nothing is left for Ray to decide.
        # The job travels without a group, and gets the spare one there.
        theirs = self.exchange.heard(room.agent)
        return bool(start.on_spare and theirs and need.shape in theirs.holdings.spares)

    def _give_back(self, attempt_key: str) -> None:
        self.pool.give_back(attempt_key)

    def _spares(self, start: Start) -> list[Group]:
        wanted = start.room.id, start.line.need.shape
        unused = self.pool.unused.values() if start.on_spare else ()
        return [group for group in unused if (group.node, group.shape) == wanted]

    def _follow_up(self, plan: Plan, rooms: Sequence[Room], unmet: Sequence[Start]) -> None:
        orders: dict[Need, Order] = {}
        if self._view and self._survey.current and not self._survey.outage:
            budget = _GROUPS_WAITING
            for need, outlook in plan.outlooks.items():
                urgent = sum(s.line.need == need and s.waiter.key in self._entries for s in unmet)
                try:
                    order = self._order(self._view, need, outlook, rooms, urgent, max(budget, 1))
                except BadRequest as error:
                    order = None
                    self._refuse(need, error)
                if order:
                    orders[need], budget = order, budget - len(order.jobs)
        self._drop_spares(rooms, unmet, orders)
        if not (self._survey.outage and self._lines):
            self._orders.follow(orders)

    def _order(
        self,
        view: ClusterView,
        need: Need,
        outlook: Outlook,
        rooms: Sequence[Room],
        urgent: int,
        most: int,
    ) -> Order | None:
        allowed, most = outlook.open, min(most, DEPTH)
        if not urgent and (outlook.cause == "slot" or (self._slots.draining and not allowed)):
            return None  # More nodes would not be what the operator wants.
        if not need.shape.amounts and allowed:
            # Such a job takes nothing that would make Ray turn to another node.
            fewest = min(room.running for room in allowed)
            allowed, most = [room for room in allowed if room.running == fewest], 1
        elif need.shape == Shape():
            return None

        entries = [self._entries[waiter.key] for waiter in self._lines.front(need, most)]
        steady = time.monotonic() - STEADY_SECONDS
        jobs = [e.job for n, e in enumerate(entries) if n < urgent or e.joined <= steady]
        if len(jobs) < len(entries):
            self._wake_in(STEADY_SECONDS)
        if not jobs:
            return None
        large = {room.id for room in rooms if room.can_hold(need.shape)}
        large -= self._awaiting_agent(need, jobs[0], view)
        request = bundles.request_for(need, view, excluded=large - {room.id for room in allowed})
        if request is None:
            return None
        for_new_nodes = bundles.request_for(need, view, excluded=large)
        return Order(request, jobs, urgent, for_new_nodes or request)

    def _awaiting_agent(self, need: Need, job: Job, view: ClusterView) -> set[str]:
        """Return the nodes that the autoscaler may have just started for a job.

        If the job excluded one while its agent starts, the autoscaler would add another.
        """
        since = max(job.start_time, now_ms() - _AGENT_START_MS)
        new = (node.id for node in view.nodes if node.start_time > since and not need.only)
        return {id for id in new if view.obstacles.get(id) == reasons.NO_AGENT}

    def _drop_spares(
        self, rooms: Sequence[Room], unmet: Sequence[Start], orders: dict[Need, Order]
    ) -> None:
        promised: set[Group] = set()
        for start in unmet:
            promised.update([g for g in self._spares(start) if g not in promised][:1])
        by_id, now = {room.id: room for room in rooms}, time.monotonic()
        for group in [group for group in self.pool.unused.values() if group.spare]:
            room, order = by_id.get(group.node or ""), group.need and orders.get(group.need)
            new_node = room and room.obstacle == reasons.NO_AGENT
            if new_node and order and group.node not in order.request.excluded:
                continue
            keep_for = _PROMISED_SPARE_SECONDS if group in promised else 0
            in_the_way = room and room.contested & group.shape.names
            # A drained agent may be stopped at any moment, and would leave its spares behind.
            may_keep = group.node == self.pool.own_node and not self._slots.draining
            if may_keep and not (keep_for or in_the_way):
                keep_for = _SPARE_SECONDS  # The next job may be just being submitted.
            if (left := group.changed + keep_for - now) > 0:
                self._wake_in(left)
                continue
            asked = group.request
            if group.need and asked and not asked.selector and group.node in asked.excluded:
                self._orders.pause(group.need)  # An old Ray would put the next one there too.
            self.pool.drop(group)

    def _refuse(self, need: Need, error: RemoraError) -> None:
        for waiter in self._lines.front(need, 1):
            turn = self._entries[waiter.key].turn
            self._remove(waiter.key)
            turn.set_exception(error)

    def _wake_in(self, seconds: float) -> None:
        def wake() -> None:
            self._timer = None
            self._wake()

        loop = asyncio.get_running_loop()
        if self._timer is None or self._timer.when() > loop.time() + seconds:
            if self._timer:
                self._timer.cancel()
            self._timer = loop.call_later(seconds, wake)
