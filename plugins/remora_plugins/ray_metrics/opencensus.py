"""Reading a push from an older Ray, such as 2.9."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from remora.api.provisional import load_proto
from remora_plugins.ray_metrics.points import Buckets, Kind, Point, cached_if_short, describe, label

_PROTO = load_proto(Path(__file__).with_name("reporter.proto"))
REPORT = _PROTO.methods["ReportOCMetrics"]
HEALTH_CHECK = _PROTO.methods["HealthCheck"]

_label = cached_if_short(label)


def points(message: bytes) -> Iterator[Point]:
    for metric in REPORT.request.FromString(message).metrics:
        name, help = metric.about.name, metric.about.description
        keys = [key.text for key in metric.about.label_keys]
        for series in metric.series:
            labels = dict(map(_label, keys, (value.text for value in series.label_values)))
            for point in series.points:
                kind, value = _value(point)
                yield Point(describe(name, kind, help), labels, value)


def _value(point: Any) -> tuple[Kind, float | Buckets]:
    """Only the value tells the type. A user's `Counter` is a gauge, as this Ray exports it."""
    match point.WhichOneof("value"):
        case "count":
            return "counter", float(point.count)
        case "distribution":
            found = point.distribution
            counts = [bucket.count for bucket in found.buckets]
            return "histogram", Buckets(tuple(found.options.explicit.bounds), counts, found.sum)
    return "gauge", point.number
