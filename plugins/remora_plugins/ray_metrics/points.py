"""What a push holds, whichever protocol it came in, under the names that Ray exports."""

import functools
import re
from typing import Literal, NamedTuple

Kind = Literal["gauge", "counter", "histogram"]

_LONGEST_HELP = 1000


class Description(NamedTuple):
    name: str
    kind: Kind
    help: str
    """Escaped for Prometheus's text format."""
    summed: bool
    """Whether it is exported without `WorkerId`, as the sum over the node's workers."""


class Buckets(NamedTuple):
    bounds: tuple[float, ...]
    counts: list[int]
    """Of each bucket alone, and then of what is above the last bound."""
    sum: float


class Point(NamedTuple):
    about: Description
    labels: dict[str, str]
    """Each label's `name="value"`, by name."""
    value: float | Buckets
    adds: bool = False
    """Whether it adds to the series, and does not replace it."""


@functools.lru_cache(1024)
def describe(name: bytes, kind: Kind, help: bytes, summed: bool = False) -> Description:
    exported = "ray_" + re.sub(rb"\W", b"_", name).decode()
    if kind == "counter":
        exported = exported.removesuffix("_total") + "_total"
    return Description(exported, kind, _escaped(help[:_LONGEST_HELP]), summed)


def label(key: bytes, value: bytes) -> tuple[str, str]:
    """Return a valid name, and the label as text. To Prometheus, an empty label is no label."""
    name = re.sub(r"^(_+|(?=\d)|$)", "_", re.sub(rb"\W", b"_", key).decode(), count=1)
    quoted = _escaped(value).replace('"', r"\"")
    return name, f'{name}="{quoted}"' if value else ""


def _escaped(text: bytes) -> str:
    return text.decode(errors="replace").replace("\\", r"\\").replace("\n", r"\n")
