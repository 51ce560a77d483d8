"""Jobs that come many at once: arrays, and bursts that can pass one reservation on."""

import re
from collections import Counter
from dataclasses import dataclass, field

from soak.plans import Plan

# One, two or three fit in a node, beside the slivers that other jobs reserve.
_SHAPES = (1.5, 0.9, 0.6)
_BURST = 10
_FAILURE_CODE = 7


def draw_burst(number, chance):
    """Return jobs of one shape. They all go to one agent, so that they wait behind each other."""
    shape = {"cpus": chance.choice(_SHAPES), "anywhere": chance.random() < 0.5}
    return [
        Plan(
            id=f"burst-{number}-{position}",
            exit_code=chance.choice([0, 0, 0, 1]),
            pause=chance.choice([0, 0.05, 0.2]),
            **shape,
        )
        for position in range(_BURST)
    ]


@dataclass
class Element(Plan):
    array: "Array" = field(default=None, repr=False)

    @property
    def needs_new_agent(self):
        """A released agent does not know an element that is not made yet."""
        return True

    def is_listed_truly(self, statuses):
        never_made = self.ending and self.ending["status"] == "STOPPED" and not self.log
        return super().is_listed_truly(statuses) or (never_made and not statuses)


@dataclass
class Array(Plan):
    indices: range = range(1)
    limit: int | None = None
    failing: int = -1
    """The index that fails, if the array has it."""
    elements: list = field(default_factory=list)

    @classmethod
    def draw(cls, number, chance):
        first, step = chance.choice([0, 5]), chance.choice([1, 1, 3])
        indices = range(first, first + step * chance.choice([1, 8, 20]), step)
        alike = {
            "lines": chance.choice([1, 1000]),
            "pause": chance.choice([0.05, 0.2]),
            "cpus": chance.choice([0, 0, *_SHAPES[1:]]),
            "anywhere": chance.random() < 0.5,
            "package": f"array-{number}" if chance.random() < 0.3 else None,
        }
        array = cls(
            id=f"array-{number}",
            indices=indices,
            limit=chance.choice([None, 1, 2, 4]),
            failing=chance.choice([-1, chance.choice(indices)]),
            **alike,
        )
        for index in indices:
            code = _FAILURE_CODE if index == array.failing else 0
            array.elements.append(
                Element(f"{array.id}_{index}", exit_code=code, array=array, **alike)
            )
        return array

    @property
    def whole(self):
        return [self, *self.elements]

    @property
    def metadata(self):
        indices, limit = self.indices, f"%{self.limit}" if self.limit else ""
        spec = f"{indices[0]}-{indices[-1]}:{indices.step}{limit}"
        return super().metadata | {"remora/array": spec}

    def script(self, marks, finale):
        code = f"$((REMORA_ARRAY_INDEX == {self.failing} ? {_FAILURE_CODE} : 0))"
        return super().script(marks, finale, f"{self.id}_$REMORA_ARRAY_INDEX", code)

    def faults(self, runs):
        """The elements are checked as other jobs are. The array must add up to them."""
        if self.ending is None:
            yield "it is lost"
            return
        ended = Counter(element.ending["status"] for element in self.elements if element.ending)
        status = self.ending["status"]
        if ended["SUCCEEDED"] == len(self.elements):
            true_statuses = ["SUCCEEDED"]
        else:
            # A stop may have come after the end.
            true_statuses = ["FAILED", "STOPPED"] if self.stop_sent else ["FAILED"]
        told = re.findall(
            r"(\d+) (succeeded|failed|stopped)", self.ending["message"].split("\n")[0]
        )
        if status not in true_statuses or ended != {word.upper(): int(n) for n, word in told}:
            yield f"it is {status}, and says {self.ending['message']!r} of {dict(ended)}"
        yield from self.follower_faults()
