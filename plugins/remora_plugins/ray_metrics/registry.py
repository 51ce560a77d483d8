"""The series that Ray's processes have pushed: adding up, expiring and bounding them."""

import time
from collections.abc import Iterable, Iterator

from remora.api import Agent, Metric
from remora.api.provisional import Exposition, paced
from remora_plugins.ray_metrics.family import Family, Process, Series, added, size_of
from remora_plugins.ray_metrics.points import Buckets, Point
from remora_plugins.ray_metrics.settings import RayMetricsSettings

# In export intervals. As in Ray, a gauge goes when it is no longer set. A counter is pushed only
# when it changes, so it stays for as long as its process pushes anything.
_GAUGE_LIFETIME = 2
_PROCESS_LIFETIME = 6
_LONGEST_SERIES_NAME = 2048
_MOST_REPORTS = 20


class Refused(Exception):
    """Why a point is not kept."""


class Registry:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._settings = agent.settings(RayMetricsSettings)
        self._families: dict[str, Family] = {}
        self._names: set[str] = set()
        self._processes: dict[tuple[str, str], Process] = {}
        self._size = 0
        self._refused = 0
        self._reported: set[str] = set()

    async def record(self, points: Iterable[Point]) -> None:
        now = time.monotonic()
        async for point in paced(points):
            try:
                self._record(point, now)
            except Refused as refusal:
                self._note_refusal(point.about.name[:100], refusal)

    async def expire(self) -> None:
        now, interval = time.monotonic(), self._settings.export_interval
        unset, dead = now - _GAUGE_LIFETIME * interval, now - _PROCESS_LIFETIME * interval
        self._processes = {key: p for key, p in self._processes.items() if p.pushed > dead}
        for name, family in list(self._families.items()):
            if family.about.kind == "gauge":
                stale = [key for key, series in family.series.items() if series.updated <= unset]
            else:
                stale = [key for key, s in family.series.items() if s.process.pushed <= dead]
            for key in stale:
                self._resize(family, -size_of(family.series.pop(key).value))
            if not family.series:
                self._names -= self._families.pop(name).names

    async def expositions(self) -> list[Exposition]:
        await self.expire()
        families = paced(list(self._families.values()))
        return [Exposition(family.names, family.text().encode()) async for family in families]

    def own_metrics(self) -> Iterator[Metric]:
        yield Metric("remora_ray_series", self._size, "Series kept from Ray's pushes.")
        help = "Points from Ray that were over a limit, or clashed with another metric."
        yield Metric("remora_ray_points_refused_total", self._refused, help, kind="counter")

    def _record(self, point: Point, now: float) -> None:
        about, labels, value, adds = point
        worker = labels.pop("WorkerId", "") if about.summed else ""
        if about.kind != "gauge":
            worker = ""  # A sum of counters would fall when one of its workers expires.
        key = ",".join(sorted(filter(None, labels.values()))), worker
        sender = labels.get("SessionName", ""), worker or labels.get("WorkerId", "")
        _check(point, key[0])
        family = self._families.get(about.name)
        if family is None or family.about.kind != about.kind:
            family = Family(about)
            if not family.names.isdisjoint(self._names):
                raise Refused("another metric has its name")
        process = self._processes.get(sender) or Process(now)
        process.pushed = now
        if series := family.series.get(key):
            value = added(series.value, value) if adds else value
            self._resize(family, size_of(value) - size_of(series.value))
            series.value, series.process, series.updated = value, process, now
        else:
            self._resize(family, size_of(value))
            family.series[key] = Series(value, process, now)
            self._families[about.name] = family
            self._names |= family.names
        self._processes[sender] = process

    def _resize(self, family: Family, change: int) -> None:
        """A metric may have only as much as it leaves free, so none can crowd out the rest."""
        if change > 0 and family.size + change > self._settings.max_series - self._size - change:
            raise Refused("it has too many; give it fewer labels, or raise max_series")
        family.size += change
        self._size += change

    def _note_refusal(self, name: str, refusal: Refused) -> None:
        self._refused += 1
        if name not in self._reported and len(self._reported) < _MOST_REPORTS:
            self._reported.add(name)
            self._agent.report(f"series of {name} are left out: {refusal}")


def _check(point: Point, labels: str) -> None:
    if len(point.about.name) + len(labels) > _LONGEST_SERIES_NAME:
        raise Refused(f"its name and labels have over {_LONGEST_SERIES_NAME} characters")
    if isinstance(point.value, Buckets):
        if point.labels.get("le"):
            raise Refused("a histogram cannot have the label 'le'")
        if len(point.value.counts) != len(point.value.bounds) + 1:
            raise Refused("its buckets do not match its bounds")
