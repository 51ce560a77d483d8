"""What each of a job's waiting tasks, actors and placement groups waits for."""

import functools
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from remora.api import format_duration, format_size
from remora.api.provisional import RayActorDetails, RayGroupDetails, Waiting
from remora_plugins.inspect.capacity import (
    Amounts,
    Capacity,
    Holder,
    covers,
    describe_holders,
    lacking,
    total,
)
from remora_plugins.inspect.facts import Facts
from remora_plugins.inspect.tasks import Task, selector_of
from remora_plugins.inspect.wording import amounts, listed

# An object's id begins with that of the task that returns it.
_TASK_ID_LENGTH = 48


class Reason(NamedTuple):
    kind: str
    text: str
    behind: frozenset[str] = frozenset()
    """The names of the tasks, actors or groups that must get on first."""


class Wait(NamedTuple):
    shown: Waiting
    behind: frozenset[str]


class _Demand(NamedTuple):
    """What a task or an actor needs of a node. Thousands may have the same."""

    resources: frozenset[tuple[str, float]]
    selector: frozenset[tuple[str, str]]
    group_id: str | None
    runtime_env: str


def find_waits(facts: Facts) -> list[Wait]:
    """Return them by name and reason, the oldest first."""
    if not facts.ray.nodes:
        return []
    times = defaultdict(list)
    for type, name, reason, since in _Reasons(facts).of_job():
        times[type, name, reason].append(since)
    waits = []
    for (type, name, (kind, text, behind)), all_since in times.items():
        since, count = min(filter(None, all_since), default=None), len(all_since)
        shown = Waiting(type=type, name=name, count=count, since=since, kind=kind, reason=text)
        waits.append(Wait(shown, behind))
    return sorted(waits, key=lambda wait: wait.shown.since or 0)


class _Reasons:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._ray = ray = facts.ray
        self._capacity = Capacity(ray)
        self._actors = {each.actor.id: each.actor for each in ray.actors}
        self._groups = {each.group.id: each.group for each in ray.groups}
        self._oldest_call = {t.actor_id: t for t in (*ray.other_tasks, *reversed(ray.running))}
        self._dependency = self._for_dependency()
        self._of_demand = functools.cache(self._for_place)

    def of_job(self) -> Iterator[tuple[str, str, Reason, int | None]]:
        ray, created = self._ray, {}
        for task in ray.unfinished:
            if task.type == "ACTOR_CREATION_TASK":
                created[task.actor_id] = task
            elif not task.running:
                yield "task", task.name, self._of_task(task), task.since
        for each in ray.actors:
            actor, creation = each.actor, created.get(each.actor.id)
            starts = actor.state not in ("ALIVE", "DEAD") and actor.job_id in ray.living
            if starts and not (creation and creation.running):
                reason = self._of_task(creation) if creation else self._of_actor(each)
                yield "actor", actor.class_name, reason, creation.since if creation else None
        used = {task.group_id for task in ray.unfinished}
        for pending in ray.groups:
            group = pending.group
            ours = group.creator_job_id in ray.living or group.id in used
            if ours and group.state not in ("CREATED", "REMOVED"):
                yield "placement group", group.name or group.id[:8], self._of_group(pending), None

    def _of_task(self, task: Task) -> Reason:
        if task.type == "ACTOR_TASK" and (reason := self._of_call(task)):
            return reason
        if task.state == "PENDING_ARGS_AVAIL":
            return self._dependency
        if task.state == "PENDING_NODE_ASSIGNMENT" and task.type != "ACTOR_TASK":
            needs = frozenset(task.resources.items()), frozenset(task.selector.items())
            return self._of_demand(_Demand(*needs, task.group_id, task.runtime_env))
        if "ARGS" in task.state or "OBJ_STORE" in task.state:
            fetching = Reason("arguments", "its arguments to be fetched")
            return self._for_store([task.node_id]) or fetching
        return Reason("worker", "its worker to begin it")

    def _of_call(self, task: Task) -> Reason | None:
        actor, ahead = self._actors.get(task.actor_id or ""), self._oldest_call.get(task.actor_id)
        if actor and actor.state != "ALIVE" and not ahead:
            text = f"the actor {actor.class_name!r} to start"
            return Reason("actor_start", text, frozenset([actor.class_name]))
        if ahead and task.state != "PENDING_ARGS_AVAIL":
            time = format_duration((self._facts.time - (ahead.since or self._facts.time)) / 1000)
            return Reason("actor_busy", f"the call {ahead.name!r}, which has run for {time}")
        return None

    def _of_actor(self, details: RayActorDetails) -> Reason:
        actor = details.actor
        if actor.state == "DEPENDENCIES_UNREADY":
            return self._dependency
        needs = frozenset(actor.resources.items()), frozenset(selector_of(details).items())
        runtime_env = json.dumps(actor.runtime_env)
        return self._of_demand(_Demand(*needs, actor.placement_group_id, runtime_env))

    def _of_group(self, details: RayGroupDetails) -> Reason:
        capacity, nodes = self._capacity, list(self._ray.nodes)
        bundles = [bundle.resources for bundle in details.group.bundles]
        for bundle, selector in zip(bundles, details.bundle_selectors, strict=False):
            if reason := self._if_impossible(bundle, selector):
                return reason
        wanted, offered = total(bundles), total(capacity.totals.values())
        if details.group.strategy == "STRICT_PACK" and (reason := self._if_impossible(wanted, {})):
            return reason
        if short := lacking(offered, wanted):
            has = amounts({name: offered[name] for name in short})
            return self._infeasible(f"{amounts(wanted)} in all, and the cluster has only {has}")
        if details.group.strategy == "STRICT_SPREAD" and len(bundles) > len(nodes):
            return self._infeasible(f"{len(bundles)} nodes, and the cluster has {len(nodes)}")
        if (details.stats or {}).get("scheduling_state") == "INFEASIBLE":
            return self._infeasible(f"{len(bundles)} bundles, which do not all fit on the nodes")
        names = lacking(total(map(capacity.free, nodes)), wanted) or wanted
        return self._held(amounts(wanted), [h for id in nodes for h in capacity.holders(id, names)])

    def _for_dependency(self) -> Reason:
        """Ray does not tell a task's arguments, but it does tell which results are awaited."""
        ray = self._ray
        used = (row for row in ray.objects or () if row.reference_type == "USED_BY_PENDING_TASK")
        awaited = {row.id[:_TASK_ID_LENGTH] for row in used}
        first = (task for task in ray.unfinished if task.state != "PENDING_ARGS_AVAIL")
        roots = frozenset(task.name for task in first if task.id in awaited)
        names = listed(map(repr, sorted(roots)), "or") or "another task"
        return Reason("dependency", f"arguments that depend on {names}", roots)

    def _for_place(self, demand: _Demand) -> Reason:
        capacity, group = self._capacity, self._groups.get(demand.group_id or "")
        wanted, selector = dict(demand.resources), dict(demand.selector)
        if group and group.state != "CREATED":
            name = group.name or group.id[:8]
            return Reason("placement_group", f"the placement group {name!r}", frozenset([name]))
        if not demand.group_id and (reason := self._if_impossible(wanted, selector)):
            return reason
        nodes = [id for id in capacity.matching(selector) if covers(capacity.totals[id], wanted)]
        short = {id: lacking(capacity.free(id), wanted) for id in nodes}
        if short and all(short.values()):
            holders = [h for id, names in short.items() for h in capacity.holders(id, names)]
            return self._held(amounts(wanted) + " in its placement group" * bool(group), holders)
        return (
            self._for_runtime_env(demand.runtime_env)
            or self._for_store(nodes)
            or Reason("worker", "Ray to give it a worker")
        )

    def _for_runtime_env(self, as_json: str) -> Reason | None:
        ray, own = self._ray, json.loads(as_json or "{}")
        if nodes := {
            ray.node_name(env.node_id) for env in ray.installing if env.runtime_env == own
        }:
            where = listed(sorted(map(repr, nodes)))
            return Reason("runtime_env", f"Ray to install its runtime_env on {where}")
        # What Remora installs for a job, it installs while the worker starts.
        if starting := {p.node for p in self._facts.processes if p.role == "starting"}:
            where = listed(sorted(map(repr, starting)))
            return Reason("runtime_env", f"a worker on {where} to get its runtime_env and start")
        return None

    def _for_store(self, nodes: Collection[str | None]) -> Reason | None:
        for id, stats in self._ray.full_stores.items():
            if id in nodes:
                used, size = map(format_size, (stats.store_used_bytes, stats.store_size_bytes))
                store = f"the full object store on {self._ray.node_name(id)!r}"
                return Reason("object_store", f"room in {store} ({used} in use, of {size})")
        return None

    def _if_impossible(self, wanted: Amounts, selector: Mapping[str, str]) -> Reason | None:
        labels = ", ".join(f"{key}={value}" for key, value in sorted(selector.items()))
        offers = [self._capacity.totals[id] for id in self._capacity.matching(selector)]
        if not offers:
            return self._infeasible(f"a node with the labels {labels}, which no node has")
        if any(covers(offer, wanted) for offer in offers):
            return None
        node = f"node with the labels {labels}" if selector else "node"
        most = {name: max(offer.get(name, 0) for offer in offers) for name in wanted}
        if absent := {name: wanted[name] for name in lacking(most, wanted) if not most[name]}:
            return self._infeasible(f"{amounts(absent)}, which no {node} has")
        if short := {name: most[name] for name in lacking(most, wanted)}:
            return self._infeasible(f"{amounts(wanted)}, and no {node} has over {amounts(short)}")
        return self._infeasible(f"{amounts(wanted)}, which no {node} has together")

    def _infeasible(self, text: str) -> Reason:
        if self._ray.usage and self._ray.usage.starting_nodes:
            return Reason("autoscaler", f"{text} yet; the autoscaler is adding nodes")
        return Reason("infeasible", text)

    def _held(self, what: str, holders: Sequence[Holder]) -> Reason:
        if not holders:
            return Reason("worker", f"Ray to find {what}")
        kind = "queued" if any(holder.working for holder in holders) else "resources_held"
        return Reason(kind, f"{what}, held by {describe_holders(holders)}")
