"""Tasks as a tree of who started whom, which is what the progress table of Ray's UI shows.

An actor's tasks are below the actor, and siblings with one name are gathered in a group.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import msgspec

from remora.api import RayActor
from remora.api.provisional import RayTask, paced

# JSON cannot be nested without end, so from here on descendants are listed side by side.
_MAX_DEPTH = 50
_RUNNING = ("RUNNING", "RUNNING_IN_RAY_GET", "RUNNING_IN_RAY_WAIT")
_PENDING = (
    *("PENDING_ARGS_AVAIL", "PENDING_NODE_ASSIGNMENT"),
    *("PENDING_OBJ_STORE_MEM_AVAIL", "PENDING_ARGS_FETCH"),
)


class Link(msgspec.Struct, gc=False):
    type: str
    id: str


class Branch(msgspec.Struct):
    name: str
    key: str
    type: str
    timestamp: int | None = None
    link: Link | None = None
    state_counts: dict[str, int] = {}
    children: list["Branch"] = []


async def tree(tasks: Sequence[RayTask], actors: Sequence[RayActor]) -> list[Branch]:
    names = {actor.id: actor.repr_name or actor.class_name for actor in actors}
    branches: dict[str, Branch] = {}
    parents: dict[str, str] = {}
    async for task in paced(tasks):
        if task.id not in branches:
            name, link = task.name or task.function, Link("task", task.id)
            branches[task.id] = Branch(name, task.id, task.type, task.created, link)
            parents[task.id] = f"actor:{task.actor_id}" if task.actor_id else task.parent_id
        _count(branches[task.id], {task.state: 1})
        if task.actor_id and (key := f"actor:{task.actor_id}") not in branches:
            name = names.get(task.actor_id) or task.function.partition(".")[0]
            branches[key] = Branch(name, key, "ACTOR", link=Link("actor", task.actor_id))
        if task.type == "ACTOR_CREATION_TASK":
            parents[f"actor:{task.actor_id}"] = task.parent_id

    # The root stands for the drivers, and for any parent that Ray has forgotten.
    root = Branch("", "", "GROUP")
    async for key, branch in paced(branches.items()):
        branches.get(parents.get(key, ""), root).children.append(branch)
    await _arrange(root, depth=0)
    return root.children


async def _arrange(branch: Branch, depth: int) -> None:
    if depth == _MAX_DEPTH:
        for descendant in branch.children:  # The list grows while we walk it.
            branch.children += descendant.children
            descendant.children = []
    by_name = defaultdict(list)
    async for child in paced(branch.children):
        if child.children:
            await _arrange(child, depth + 1)
        by_name[child.name].append(child)
    groups = [
        await _adopt(Branch(name, name, "GROUP"), alike) if len(alike) > 1 else alike[0]
        async for name, alike in paced(by_name.items())
    ]
    await _adopt(branch, groups)


async def _adopt(parent: Branch, children: list[Branch]) -> Branch:
    ranked = []
    async for child in paced(children):
        _count(parent, child.state_counts)
        parent.timestamp = min(filter(None, (parent.timestamp, child.timestamp)), default=None)
        ranked.append((_rank(child), child))
    parent.children = [child for _, child in sorted(ranked, key=lambda pair: pair[0])]
    return parent


def _count(branch: Branch, more: dict[str, int]) -> None:
    for state, count in more.items():
        branch.state_counts[state] = branch.state_counts.get(state, 0) + count


def _rank(branch: Branch) -> tuple[float, ...]:
    """What runs comes first, then what waits, what has failed, and the rest by age."""
    counts = branch.state_counts
    return (
        -sum(counts.get(state, 0) for state in _RUNNING),
        -sum(counts.get(state, 0) for state in _PENDING),
        -counts.get("FAILED", 0),
        branch.timestamp or math.inf,
        branch.type != "ACTOR_CREATION_TASK",
    )
