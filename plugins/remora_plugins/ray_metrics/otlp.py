"""Reading a push in OpenTelemetry's protocol."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from remora.api.provisional import load_proto
from remora_plugins.ray_metrics.points import Buckets, Point, cached_if_short, describe, label

_PROTO = load_proto(Path(__file__).with_name("otlp.proto"))
EXPORT = _PROTO.methods["Export"]

_DELTA, _CUMULATIVE = 1, 2
# Ray adds these up over a node's workers, or their series would grow with every worker.
_SUMMED = {b"tasks", b"actors", b"task_retry_submissions", b"object_recovery_attempts"}


def points(message: bytes) -> Iterator[Point]:
    push = EXPORT.request.FromString(message)
    scopes = (scope for resource in push.resources for scope in resource.scopes)
    return (point for scope in scopes for metric in scope.metrics for point in _points(metric))


def _points(metric: Any) -> Iterator[Point]:
    if not (form := metric.WhichOneof("data")):
        return
    data = getattr(metric, form)
    kind = "histogram" if form == "histogram" else "counter" if data.monotonic else "gauge"
    about = describe(metric.name, kind, metric.description)
    if metric.name in _SUMMED:
        about = about._replace(summed=True)
    seen = set()
    for point in data.points:
        value: float | Buckets
        if form == "histogram":
            value = Buckets(tuple(point.bounds), list(point.counts), point.sum)
        else:
            value = point.as_double or float(point.as_int)
        labels, adds = dict(map(_label, point.attributes)), data.temporality == _DELTA
        if data.temporality == _CUMULATIVE:
            # One push may have several points of a series, which together are its total.
            adds = (series := frozenset(labels.values())) in seen
            seen.add(series)
        yield Point(about, labels, value, adds)


@cached_if_short
def _label(encoded: bytes) -> tuple[str, str]:
    attribute = _PROTO.messages["Attribute"].FromString(encoded)
    return label(attribute.key, attribute.value.text)
