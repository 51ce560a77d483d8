"""The tree of tasks, where a real cluster would take too long to make the case."""

from types import SimpleNamespace

import msgspec

from remora_plugins.state.lineage import tree


def task(id, parent):
    fields = {"name": "step", "type": "NORMAL_TASK", "state": "FINISHED", "created": 1}
    return SimpleNamespace(id=str(id), parent_id=str(parent), actor_id=None, **fields)


async def test_a_chain_of_any_depth_is_counted_and_can_be_sent():
    [top] = await tree([task(n, n - 1) for n in range(10_000)], [])

    assert top.state_counts == {"FINISHED": 10_000}
    assert msgspec.json.encode(top).count(b'"NORMAL_TASK"') == 10_000


async def test_tasks_whose_parent_is_forgotten_are_at_the_top():
    [group] = await tree([task(1, "gone"), task(2, "gone too")], [])

    assert (group.type, [child.key for child in group.children]) == ("GROUP", ["1", "2"])
