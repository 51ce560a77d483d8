"""Admission without Ray: which job has which share of this node's declared capacity."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from remora.api import Agent, BadRequest, Hold, Job, JobFailure, Resources
from remora.api.provisional import GPU_VARIABLE, Placement, listed_gpus
from remora_plugins.resources.amounts import (
    UNITS_IN_ONE,
    UNSCHEDULABLE,
    covers,
    describe,
    describe_amounts,
    units,
)
from remora_plugins.resources.capacity import Capacity
from remora_plugins.resources.selectors import matches

HOLD_KIND = "share"


class Share(msgspec.Struct, frozen=True, kw_only=True):
    """What one attempt has, in `units`. As JSON it is the key of its hold, and so is on disk."""

    format: int = 1
    amounts: dict[str, int]
    gpus: dict[str, int]


class _Waiter(NamedTuple):
    rank: tuple[int, int]
    needs: dict[str, int]
    usable_gpus: list[str]
    admitted: asyncio.Event


class Ledger:
    def __init__(self, agent: Agent, capacity: Capacity) -> None:
        self._agent = agent
        self._capacity = capacity
        self._free = Counter({name: units(amount) for name, amount in capacity.amounts.items()})
        self._free_gpus = Counter(dict.fromkeys(capacity.gpu_ids, UNITS_IN_ONE))
        self._shares: dict[str, Share] = {}
        self._waiters: dict[str, _Waiter] = {}
        self._admission_due = False
        for hold in agent.holds.held(plugin=agent.plugin):
            if hold.kind == HOLD_KIND:
                self._grant(hold.owner, msgspec.json.decode(hold.key, type=Share))

    async def check(self, wanted: Resources) -> None:
        if problem := self._why_infeasible(wanted):
            raise BadRequest(problem)

    async def reserve(
        self, job: Job, wanted: Resources, explain: Callable[[str], None]
    ) -> Placement:
        owner = job.attempt_key
        if owner not in self._shares:
            # The node may have been restarted with less than it had at submission.
            if problem := self._why_infeasible(wanted):
                raise JobFailure(problem, UNSCHEDULABLE)
            if wanted.amounts:
                explain(
                    f"Waiting for {describe_amounts(wanted.amounts)}: this node has "
                    f"{self._describe_total(wanted)}, and other jobs hold too much of that."
                )
            await self._acquire(job, wanted)
        gpus, ours = self._shares[owner].gpus, self._capacity.gpu_ids
        listed = _own_gpu_list(job) or []
        by_index = not set(listed) <= set(ours)
        return Placement(
            agent_id=self._agent.id,
            env={GPU_VARIABLE: ",".join(gpus)} if gpus else {},
            gpu_slots=[ours.index(id) for id in gpus if by_index and id in ours],
        )

    async def _acquire(self, job: Job, wanted: Resources) -> None:
        owner = job.attempt_key
        needs = {name: units(amount) for name, amount in wanted.amounts.items()}
        rank = -job.policy.priority, job.start_time
        waiter = _Waiter(rank, needs, self._usable_gpus(job, wanted), asyncio.Event())
        self._waiters[owner] = waiter
        self._admit_soon()
        try:
            await waiter.admitted.wait()
            key = msgspec.json.encode(self._shares[owner]).decode()
            await self._agent.holds.take([Hold(self._agent.plugin, owner, HOLD_KIND, key)])
        except BaseException:
            self._waiters.pop(owner, None)
            self.release(owner)
            raise

    def _usable_gpus(self, job: Job, wanted: Resources) -> list[str]:
        """If the job's own list has ids that the node lacks, it means the node's first N GPUs."""
        ours, listed = self._capacity.gpu_ids, _own_gpu_list(job)
        if listed is None:
            return ours
        if len(listed) < wanted.amounts.get("GPU", 0):
            problem = f"The job reserves more GPUs than the {len(listed)} in its {GPU_VARIABLE}."
            raise JobFailure(problem, UNSCHEDULABLE)
        return listed if set(listed) <= set(ours) else ours[: len(listed)]

    def _admit_soon(self) -> None:
        # Not at once, so that the jobs which a restart brings back are all ranked first.
        if not self._admission_due:
            self._admission_due = True
            asyncio.get_running_loop().call_soon(self._admit)

    def _admit(self) -> None:
        """As in Ray, a job that fits goes ahead of an earlier one that does not."""
        self._admission_due = False
        for owner, waiter in sorted(self._waiters.items(), key=lambda item: item[1].rank):
            if share := self._find_share(waiter.needs, waiter.usable_gpus):
                self._grant(owner, share)
                del self._waiters[owner]
                waiter.admitted.set()

    def _find_share(self, needs: dict[str, int], usable_gpus: list[str]) -> Share | None:
        if any(self._free[name] < amount for name, amount in needs.items()):
            return None
        each = min(needs.get("GPU", 0), UNITS_IN_ONE)
        count = needs["GPU"] // each if each else 0
        # The fullest first, so that fractions share a device and leave whole ones free.
        roomy = [id for id in usable_gpus if self._free_gpus[id] >= each]
        chosen = sorted(roomy, key=self._free_gpus.__getitem__)[:count]
        if len(chosen) < count:
            return None
        return Share(amounts=needs, gpus=dict.fromkeys(chosen, each))

    def _grant(self, owner: str, share: Share) -> None:
        self._shares[owner] = share
        self._free.subtract(share.amounts)
        self._free_gpus.subtract(share.gpus)

    def release(self, owner: str) -> None:
        if share := self._shares.pop(owner, None):
            self._free.update(share.amounts)
            self._free_gpus.update(share.gpus)
            self._admit_soon()

    def _why_infeasible(self, wanted: Resources) -> str | None:
        if not covers(self._capacity.amounts, wanted.amounts):
            has = self._describe_total(wanted)
        elif not matches(wanted.labels, self._capacity.labels):
            labels = ", ".join(f"{key}={value}" for key, value in self._capacity.labels.items())
            has = labels or "no labels"
        else:
            return None
        return (
            f"The job needs {describe(wanted)} and can never start, because this node has {has}; "
            "ask for less, or declare more in the agent's [resources]."
        )

    def _describe_total(self, wanted: Resources) -> str:
        totals = self._capacity.amounts
        return describe_amounts({name: totals.get(name, 0) for name in wanted.amounts})


def _own_gpu_list(job: Job) -> list[str] | None:
    text = ((job.runtime_env or {}).get("env_vars") or {}).get(GPU_VARIABLE)
    return None if text is None or "$" in text else listed_gpus(text)
