"""Admission without Ray: which job has which share of a node's declared capacity."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from remora.api import (
    Agent,
    BadRequest,
    Cluster,
    Hold,
    Job,
    JobFailure,
    Node,
    Resources,
    Unavailable,
)
from remora.api.provisional import GPU_VARIABLE, Placement, WaitCause, home_cluster, listed_gpus
from remora_plugins.resources import reasons
from remora_plugins.resources.amounts import (
    UNITS_IN_ONE,
    UNSCHEDULABLE,
    describe,
    describe_amounts,
    in_units,
)
from remora_plugins.resources.capacity import Capacity, capacity_of
from remora_plugins.resources.exchange import Holdings
from remora_plugins.resources.lines import Need, Shape
from remora_plugins.resources.plan import Plan, Start
from remora_plugins.resources.rooms import Room
from remora_plugins.resources.scheduler import Scheduler, must_stay

HOLD_KIND = "share"


class Share(msgspec.Struct, frozen=True, kw_only=True):
    """What one attempt has, in `units`. As JSON it is the key of its hold, and so is on disk."""

    format: int = 1
    amounts: dict[str, int]
    gpus: dict[str, int]


class Ledger(Scheduler):
    def __init__(self, agent: Agent, capacity: Capacity) -> None:
        super().__init__(agent)
        self._capacity = capacity
        self._held = Counter[str]()
        self._held_gpus = Counter[str]()
        self._shares: dict[str, Share] = {}
        self._peers: list[tuple[Node, Capacity]] = []
        for hold in agent.holds.held(plugin=agent.plugin):
            if hold.kind == HOLD_KIND:
                self._note_share(hold.owner, msgspec.json.decode(hold.key, type=Share))

    async def check(self, job: Job) -> None:
        wanted = job.resources or Resources()
        if self._capacity.can_hold(wanted):
            return
        if not self._may_move(job):
            raise BadRequest(self._why_infeasible(wanted))
        if not (self._survey.current and any(has.can_hold(wanted) for _, has in self._peers)):
            with contextlib.suppress(Unavailable):  # The job then waits until we know.
                if not any(has.can_hold(wanted) for _, has in await self._read_peers()):
                    raise BadRequest(self._why_infeasible(wanted, " and no other agent has enough"))

    async def reserve(self, job: Job, explain: Callable[[str], None]) -> Placement:
        owner = job.attempt_key
        if owner not in self._shares:
            chosen = await self._wait_for_turn(job, self._need_of(job))
            if chosen != self._agent.id:
                return Placement(agent_id=chosen)
        share = self._shares[owner]
        if share.amounts:
            key = msgspec.json.encode(share).decode()
            await self._agent.holds.take([Hold(self._agent.plugin, owner, HOLD_KIND, key)])
        gpus, ours = share.gpus, self._capacity.gpu_ids
        by_index = not set(_own_gpu_list(job) or []) <= set(ours)
        return Placement(
            agent_id=self._agent.id,
            env={GPU_VARIABLE: ",".join(gpus)} if gpus else {},
            gpu_slots=[ours.index(id) for id in gpus if by_index and id in ours],
        )

    def _may_move(self, job: Job) -> bool:
        return job.policy.placement == "any" and self._agent.store.shared and not must_stay(job)

    def _need_of(self, job: Job) -> Need:
        wanted, listed = job.resources or Resources(), _own_gpu_list(job)
        if listed is not None and len(listed) < wanted.amounts.get("GPU", 0):
            problem = f"The job reserves more GPUs than the {len(listed)} in its {GPU_VARIABLE}."
            raise JobFailure(problem, UNSCHEDULABLE)
        gpus = tuple(listed) if listed and "GPU" in wanted.amounts else None
        if self._may_move(job):
            return Need(Shape.of(wanted), gpus=gpus)
        # The node may have been restarted with less than it had at submission.
        if not self._capacity.can_hold(wanted):
            raise JobFailure(self._why_infeasible(wanted), UNSCHEDULABLE)
        return Need(Shape.of(wanted), only=self._agent.id, gpus=gpus)

    def _needs_survey(self, need: Need) -> bool:
        return need.only is None

    async def _read_cluster(self, whole: bool) -> Sequence[Node]:
        self._peers = await self._read_peers() if whole else []
        return [node for node, _ in self._peers]

    async def _read_peers(self) -> list[tuple[Node, Capacity]]:
        cluster = self._agent.find(Cluster)
        others = [n for n in await cluster.nodes() if n.id != self._agent.id] if cluster else []
        return [(node, has) for node in others if (has := capacity_of(self._agent, node))]

    def _rooms(self) -> list[Room]:
        own = self._agent.id, self._agent.node_name, self._capacity
        rooms = []
        for id, name, capacity in (own, *((n.id, n.name, has) for n, has in self._peers)):
            total, labels = in_units(capacity.amounts), capacity.labels
            room = Room(id=id, name=name, agent=id, total=total, labels=labels, free=total.copy())
            if not self._complete(room):
                room.obstacle = reasons.SILENT
            rooms.append(room)
        return rooms

    def _holdings(self) -> Holdings:
        free_gpus = {id: UNITS_IN_ONE - self._held_gpus[id] for id in self._capacity.gpu_ids}
        return Holdings(held=dict(self._held), free_gpus=free_gpus)

    def _grant(self, start: Start) -> bool:
        if start.room.agent == self._agent.id:
            amounts = dict(start.line.need.shape.amounts)
            self._note_share(start.waiter.key, Share(amounts=amounts, gpus=start.fit.gpus))
        return True

    def _note_share(self, owner: str, share: Share) -> None:
        self._shares[owner] = share
        self._held.update(share.amounts)
        self._held_gpus.update(share.gpus)

    def _give_back(self, attempt_key: str) -> None:
        if share := self._shares.pop(attempt_key, None):
            self._held.subtract(share.amounts)
            self._held_gpus.subtract(share.gpus)
            self._wake()

    def _follow_up(self, plan: Plan, rooms: Sequence[Room], unmet: Sequence[Start]) -> None:
        """A share needs no preparing."""

    def _explain(
        self, need: Need, cause: WaitCause | None, rooms: Sequence[Room]
    ) -> tuple[WaitCause, str]:
        if cause != "resources" or not need.only:
            return super()._explain(need, cause, rooms)
        wanted = need.shape.resources
        return cause, (
            f"Waiting for {describe_amounts(wanted.amounts)}: this node has "
            f"{self._describe_total(wanted)}, and other jobs hold too much of that."
        )

    def _why_infeasible(self, wanted: Resources, elsewhere: str = "") -> str:
        if self._capacity.can_hold(Resources(amounts=wanted.amounts)):
            labels = ", ".join(f"{key}={value}" for key, value in self._capacity.labels.items())
            has = labels or "no labels"
        else:
            has = self._describe_total(wanted)
        if self._agent.store.shared and not (elsewhere or home_cluster(self._agent)):
            elsewhere = ", and it was not submitted with --anywhere"
        return (
            f"The job needs {describe(wanted)} and can never start, because this node has "
            f"{has}{elsewhere}; ask for less, or declare more in the agent's [resources]."
        )

    def _describe_total(self, wanted: Resources) -> str:
        totals = self._capacity.amounts
        return describe_amounts({name: totals.get(name, 0) for name in wanted.amounts})


def _own_gpu_list(job: Job) -> list[str] | None:
    text = ((job.runtime_env or {}).get("env_vars") or {}).get(GPU_VARIABLE)
    return None if text is None or "$" in text else listed_gpus(text)
