"""How many elements of an array may be unfinished at once."""

import os

from remora.api import Agent, Job
from remora.api.provisional import Slots
from remora_plugins.arrays.settings import ArraySettings

# A short job spends most of its life waiting for syncs, which the elements in flight share.
_LEAST_DEFAULT = 16


def window_size(agent: Agent, array: Job, asked: int | None) -> int:
    assert array.array
    settings, slots = agent.settings(ArraySettings), agent.require(Slots).limit
    anywhere = array.policy.placement == "any" and agent.store.shared
    # Enough that the next is in the queue when a slot comes free. More would only fill the queue.
    for_slots = max(2 * slots, _LEAST_DEFAULT) if slots else 0
    if anywhere or array.array.resources:
        size = asked or max(settings.default_cluster_limit, for_slots)
    elif slots:
        size = min(asked or settings.default_limit or for_slots, for_slots)
    else:
        size = asked or settings.default_limit or max(len(os.sched_getaffinity(0)), _LEAST_DEFAULT)
    return min(size, settings.max_limit)
