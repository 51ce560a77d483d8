"""What Ray's own tasks, actors and placement groups use and wait for, from one view to the next."""

from collections import Counter

from remora_plugins.resources.amounts import in_units
from remora_plugins.resources.cluster_view import ClusterView
from remora_plugins.resources.demands import Demand

_LONGEST_GAP_SECONDS = 3.0
_TIME_TO_USE_ROOM_SECONDS = 3.0
_OVERLOOKED_SECONDS = 60.0


class RaysWork:
    """Waiting work goes ahead of all jobs, on each node where only reservations are in its way."""

    def __init__(self) -> None:
        self._last: ClusterView | None = None
        self._has_room_since: dict[tuple[str, Demand], float] = {}
        self._overlooked_until: dict[tuple[str, Demand], float] = {}
        self.used: dict[str, Counter[str]] = {}
        self.waiting: dict[str, list[Counter[str]]] = {}

    def taken(self, node_id: str) -> dict[str, int]:
        return dict(sum(self.waiting.get(node_id, ()), self.used.get(node_id, Counter())))

    def update(self, view: ClusterView) -> None:
        now, last = view.began, self._last
        earlier = last.used_by_ray if last and now - last.began < _LONGEST_GAP_SECONDS else {}
        # A bundle that Ray is just placing looks like use by a task for a moment.
        self.used = {id: used & earlier.get(id, used) for id, used in view.used_by_ray.items()}
        self._last = view

        self._overlooked_until = {key: t for key, t in self._overlooked_until.items() if t > now}
        had_room_since, self._has_room_since = self._has_room_since, {}
        self.waiting = {node.id: [] for node in view.nodes}
        possible = {
            n.id: in_units(n.resources) - self.used.get(n.id, Counter()) for n in view.nodes
        }
        for demand in (demand for demand in view.demands if demand.fits(possible.values())):
            could_start = demand.fits(view.available.values())
            for id in possible:
                key, share = (id, demand), demand.share_of(possible[id])
                if could_start and share <= view.available.get(id, Counter()):
                    self._has_room_since[key] = had_room_since.get(key, now)
                # Work that leaves room unused waits for something else, such as another node.
                if now - self._has_room_since.get(key, now) > _TIME_TO_USE_ROOM_SECONDS:
                    self._overlooked_until[key] = now + _OVERLOOKED_SECONDS
                if share and key not in self._overlooked_until:
                    self.waiting[id].append(share)
