"""What the cluster's nodes offer, and who holds it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from remora.api import RayPlacementGroup
from remora_plugins.inspect.ray_facts import RayFacts, is_reservation
from remora_plugins.inspect.wording import counted, listed

Amounts = Mapping[str, float]

_ROUNDING = 1e-5


class Holder(NamedTuple):
    noun: str
    name: str
    owner: str
    """Such as " of the job 'x'"; empty for the job that is inspected."""
    node_id: str | None
    resources: Amounts
    working: bool = False
    """It is the job's own, and at work, so what waits for it is merely next in line."""
    id: str = ""


def covers(offered: Amounts, wanted: Amounts) -> bool:
    return not lacking(offered, wanted)


def lacking(offered: Amounts, wanted: Amounts) -> list[str]:
    return [name for name, amount in wanted.items() if offered.get(name, 0) < amount - _ROUNDING]


def total(parts: Iterable[Amounts]) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for part in parts:
        for name, amount in part.items():
            sums[name] += amount
    return sums


def describe_holders(holders: Iterable[Holder]) -> str:
    kinds = Counter(key[:3] for key in {(h.noun, h.name, h.owner, h.id) for h in holders})
    ranked = sorted(kinds.items(), key=lambda kind: (-kind[1], kind[0]))
    return listed(counted(count, noun, name) + owner for (noun, name, owner), count in ranked)


class Capacity:
    def __init__(self, ray: RayFacts) -> None:
        self._ray = ray
        usage = {node.node_id: node for node in ray.usage.nodes} if ray.usage else {}
        self.totals = {
            id: node.resources | (usage[id].total if id in usage else {})
            for id, node in ray.nodes.items()
        }
        self._available = {id: node.available for id, node in usage.items()}
        self._unmatched = list(ray.reserving)
        self._holders: dict[str | None, list[Holder]] = defaultdict(list)
        for holder in (*self._actors(), *self._tasks(), *self._groups()):
            self._holders[holder.node_id].append(holder)

    def matching(self, selector: Mapping[str, str]) -> list[str]:
        """Return the nodes whose labels pass conditions such as `a`, `!a` and `in(a,b)`."""

        def passes(value: str | None, condition: str) -> bool:
            choices = condition.removeprefix("!")
            if choices.startswith("in(") and choices.endswith(")"):
                choices = choices[3:-1]
            return (value in choices.replace(" ", "").split(",")) != condition.startswith("!")

        return [
            id
            for id, node in self._ray.nodes.items()
            if all(passes(node.labels.get(key), text) for key, text in selector.items())
        ]

    def free(self, node_id: str) -> dict[str, float]:
        """Unlike Ray's own figure, this counts what is set aside for a worker that is starting."""
        held = total(holder.resources for holder in self._holders[node_id])
        available = self._available.get(node_id, {})
        return {
            name: max(amount - held[name], available.get(name, 0))
            for name, amount in self.totals[node_id].items()
        }

    def holders(self, node_id: str, names: Collection[str]) -> list[Holder]:
        return [h for h in self._holders[node_id] if any(map(h.resources.get, names))]

    def _actors(self) -> Iterator[Holder]:
        ray = self._ray
        busy = {task.actor_id for task in ray.running}
        working = {task.actor_id for task in ray.running if task.id not in ray.parents}
        working |= {worker.actor_id for worker in ray.busy_workers if worker.running_tasks} - busy
        for actor in (each.actor for each in ray.actors if each.actor.job_id in ray.living):
            if actor.state == "ALIVE":
                at_work = actor.id in working or not ray.sees_running
                noun = "actor" if at_work or actor.id in busy else "idle actor"
                place = actor.node_id, actor.resources
                yield Holder(noun, actor.class_name, "", *place, at_work, actor.id)
        for actor in ray.other_actors:
            noun, owner = "detached actor" if actor.detached else "actor", self._owner(actor.job_id)
            place = actor.node_id, actor.resources
            yield Holder(noun, actor.class_name, owner, *place, id=actor.id)

    def _tasks(self) -> Iterator[Holder]:
        ray = self._ray
        for task in (*ray.running, *ray.other_tasks):
            if task.type == "ACTOR_TASK":
                continue
            owner, resources = self._owner(task.job_id), task.resources
            if blocked := task.id in ray.parents:  # In `ray.get`, a task lends out its CPUs.
                resources = {k: v for k, v in resources.items() if k.partition("_")[0] != "CPU"}
            noun, working = "blocked task" if blocked else "task", not (owner or blocked)
            yield Holder(noun, task.name, owner, task.node_id, resources, working, task.id)

    def _groups(self) -> Iterator[Holder]:
        ray = self._ray
        working = [task for task in ray.running if task.id not in ray.parents]
        of_actor = {each.actor.id: each.actor.placement_group_id for each in ray.actors}
        used = {task.group_id or of_actor.get(task.actor_id or "") for task in working}
        for group in (each.group for each in ray.groups if each.group.state == "CREATED"):
            noun, name, owner = self._describe(group)
            for bundle in group.bundles:
                place = bundle.node_id, bundle.resources
                yield Holder(noun, name, owner, *place, group.id in used, group.id)

    def _describe(self, group: RayPlacementGroup) -> tuple[str, str, str]:
        if not is_reservation(group):
            return "placement group", group.name or group.id[:8], self._owner(group.creator_job_id)
        # Its name has only the first job that used it, but those of a node and a size are alike.
        bundle = group.bundles[0]
        asked = {name: n for name, n in bundle.resources.items() if not name.startswith("node:")}
        for job in self._unmatched:
            wanted = job.resources.amounts if job.resources else {}
            if (
                job.ray_node_id == bundle.node_id
                and covers(wanted, asked)
                and covers(asked, wanted)
            ):
                self._unmatched.remove(job)
                return "entrypoint of the job", job.id, ""
        return "reservation", group.name, ""

    def _owner(self, job_id: str) -> str:
        if job_id in self._ray.living:
            return ""
        return f" of the job {self._ray.other_jobs.get(job_id, job_id)!r}"
