"""What one of Ray's own tasks, actors or placement groups waits for, and where that would fit."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from remora.api import RayPlacementGroup
from remora_plugins.resources.amounts import in_units

Bundle = tuple[tuple[str, int], ...]


class Demand(NamedTuple):
    """Bundles that Ray places all at once, or not at all."""

    bundles: tuple[tuple[Bundle, int], ...]
    """Each with its number."""
    one_for_each_node: bool = False

    @classmethod
    def of(cls, bundles: Iterable[Mapping[str, float]], strategy: str = "PACK") -> Self:
        amounts = [in_units(bundle) for bundle in bundles]
        if strategy == "STRICT_PACK":
            amounts = [sum(amounts, Counter())]
        counted = Counter(tuple(sorted(each.items())) for each in amounts if each.total())
        # Those that are harder to place go first: more kinds of resources, and then more of them.
        hardest_first = sorted(counted.items(), key=lambda b: (len(b[0]), b[0]), reverse=True)
        return cls(tuple(hardest_first), strategy == "STRICT_SPREAD")

    @classmethod
    def of_group(cls, group: RayPlacementGroup) -> Self:
        return cls.of((b.resources for b in group.bundles if not b.node_id), group.strategy)

    def share_of(self, free: Counter[str]) -> Counter[str]:
        """Return the most of this that one node could take."""
        left = free.copy()
        self._lay_out([left])
        return free - left

    def fits(self, free: Iterable[Counter[str]]) -> bool:
        return self._lay_out([each.copy() for each in free])

    def _lay_out(self, nodes: list[Counter[str]]) -> bool:
        """Take each bundle from the first node that has it. Return whether all were found."""
        complete, used = True, set[int]()
        for bundle, count in self.bundles:
            for position, node in enumerate(nodes):
                most = int(position not in used) if self.one_for_each_node else count
                taken = min(count, most, *(node[name] // max(amount, 1) for name, amount in bundle))
                if taken > 0:
                    node.subtract({name: amount * taken for name, amount in bundle})
                    used.add(position)
                    count -= taken
            complete = complete and not count
        return complete
