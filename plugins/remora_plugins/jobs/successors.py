"""Keeping room for an array's next elements, which join the queue only once they are made."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from remora.api import Agent, Job, Jobs
from remora.api.provisional import Arrays, Rank, array_id_of

# Long enough for an array on another node to hear of the end, and to tell of its next element.
_KEEP_SECONDS = 0.5


def has_successor(agent: Agent, ended: Job) -> bool:
    """For an element from another node, this can only tell that there may be one."""
    if not (ended.element and ended.element.more_follow):
        return False
    if ended.handed_from:
        return True
    array = agent.require(Jobs).get(array_id_of(ended))
    arrays = agent.find(Arrays)
    return bool(array and arrays and arrays.count_unmade(array))


class KeptRooms:
    """Each is given up when an element of its array starts here, or after a moment."""

    def __init__(self) -> None:
        self._kept: dict[Rank, list[tuple[asyncio.TimerHandle, Callable[[], None]]]]
        self._kept = defaultdict(list)

    def add(self, rank: Rank, give_up: Callable[[], None]) -> None:
        timer = asyncio.get_running_loop().call_later(_KEEP_SECONDS, self.give_up_one, rank)
        self._kept[rank].append((timer, give_up))

    def give_up_one(self, rank: Rank) -> None:
        """The oldest, if there is any for that rank."""
        if kept := self._kept.get(rank):
            timer, give_up = kept.pop(0)
            if not kept:
                del self._kept[rank]
            timer.cancel()
            give_up()

    def give_up_all(self, rank: Rank) -> int:
        """Return how many there were."""
        count = len(self._kept.get(rank, ()))
        for _ in range(count):
            self.give_up_one(rank)
        return count
