"""The series of one metric, and their lines in Prometheus's text format."""

import functools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from remora.api import Metric
from remora.api.provisional import Exposition
from remora_plugins.ray_metrics.points import Buckets, Description, label


@dataclass(slots=True)
class Process:
    """A worker, or a node's raylet and GCS together."""

    pushed: float


@dataclass(slots=True)
class Series:
    value: float | Buckets
    process: Process
    updated: float


class Family:
    def __init__(self, about: Description) -> None:
        self.about = about
        suffixes = ("", "_bucket", "_count", "_sum") if about.kind == "histogram" else ("",)
        self.names = {about.name + suffix for suffix in suffixes}
        self.series: dict[tuple[str, str], Series] = {}
        """By the labels that are shown, and by the worker if that is summed over."""
        self.size = 0

    def text(self) -> str:
        name, kind, help, _ = self.about
        totals: dict[str, float | Buckets] = {}
        for (labels, _worker), series in self.series.items():
            known = totals.get(labels)
            totals[labels] = series.value if known is None else added(known, series.value)
        lines = [f"# HELP {name} {help}\n# TYPE {name} {kind}\n"]
        for labels, value in totals.items():
            if isinstance(value, Buckets):
                lines += _histogram_lines(name, labels, value)
            else:
                lines.append(f"{name}{{{labels}}} {value}\n")
        return "".join(lines)


def gauge_expositions(gauges: Iterable[Metric]) -> list[Exposition]:
    """Several of Ray's gauges end in `_total`, which a hook's own `Metric` may not."""
    lines: dict[str, list[str]] = {}
    for gauge in gauges:
        name = gauge.name
        if name not in lines:
            lines[name] = [f"# HELP {name} {gauge.help}\n# TYPE {name} gauge\n"]
        lines[name].append(f"{name}{{{_labels_as_text(*gauge.labels.items())}}} {gauge.value}\n")
    return [Exposition({name}, "".join(texts).encode()) for name, texts in lines.items()]


@functools.lru_cache(1024)
def _labels_as_text(*labels: tuple[str, str]) -> str:
    texts = (label(key.encode(), value.encode())[1] for key, value in labels)
    return ",".join(sorted(filter(None, texts)))


def size_of(value: float | Buckets) -> int:
    """Return how many series Prometheus makes of it."""
    return len(value.counts) + 2 if isinstance(value, Buckets) else 1


def added(total: float | Buckets, more: float | Buckets) -> float | Buckets:
    if not isinstance(total, Buckets) and not isinstance(more, Buckets):
        return total + more
    if isinstance(total, Buckets) and isinstance(more, Buckets) and total.bounds == more.bounds:
        counts = list(map(operator.add, total.counts, more.counts))
        return Buckets(total.bounds, counts, total.sum + more.sum)
    return more


def _histogram_lines(name: str, labels: str, buckets: Buckets) -> Iterator[str]:
    start = f"{name}_bucket{{{labels}," if labels else f"{name}_bucket{{"
    # A dict, because a user's last bound may be infinity too.
    below = dict(zip(_bounds_as_text(buckets.bounds), accumulate(buckets.counts), strict=True))
    for bound, count in below.items():
        yield f'{start}le="{bound}"}} {count}\n'
    yield f"{name}_count{{{labels}}} {below['+Inf']}\n{name}_sum{{{labels}}} {buckets.sum}\n"


@functools.lru_cache(256)
def _bounds_as_text(bounds: tuple[float, ...]) -> list[str]:
    return [*("+Inf" if bound == float("inf") else str(bound) for bound in bounds), "+Inf"]
