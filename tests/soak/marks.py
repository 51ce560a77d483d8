"""The file in which each job marks its beginning and its end, and what overlapped by that account.

Appends are atomic, so the lines are in the true order, and no clock is needed.
"""

from collections import Counter, defaultdict
from typing import NamedTuple


class Limit(NamedTuple):
    """Of all that the jobs which run at once take from `pool`, there is at most `most`."""

    pool: str
    most: float
    taken: float = 1


class Marks:
    def __init__(self, path):
        self._path = path
        path.touch()

    def begin(self, id):
        """Return shell text. A job has its agent's HOME, which is named after the node."""
        return f'echo "begin {id} ${{HOME##*/}}" >> {self._path}'

    def end(self, id):
        return f'echo "end {id} -" >> {self._path}'

    def runs(self):
        return Counter(id for what, id, _ in self._read() if what == "begin")

    def excesses(self, limits_of):
        """Describe the first excess of each pool. `limits_of(id, node)` returns a job's limits.

        A job that was killed left no end. It counts only as it begins, which accuses nobody.
        """
        marks, found = self._read(), {}
        ended = {id for what, id, _ in marks if what == "end"}
        pools = defaultdict(dict)
        for what, id, node in marks:
            for limit in limits_of(id, node) if what == "begin" else ():
                holders = pools[limit.pool]
                holders[id] = limit.taken
                if round(sum(holders.values()), 4) > limit.most:
                    found.setdefault(limit.pool, f"{limit.pool} is {limit.most}, and had {holders}")
            if what == "end" or id not in ended:
                for holders in pools.values():
                    holders.pop(id, None)
        return list(found.values())

    def _read(self):
        return [line.split() for line in self._path.read_text().splitlines()]
