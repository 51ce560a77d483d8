"""What a push holds, whichever protocol it came in, under the names that Ray exports."""

import functools
import re
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar

Kind = Literal["gauge", "counter", "histogram"]

T = TypeVar("T")

_LONGEST_HELP = 1000
_LONGEST_CACHED = 1000


class Description(NamedTuple):
    name: str
    kind: Kind
    help: str
    """Escaped for Prometheus's text format."""
    summed: bool = False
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


def cached_if_short(function: Callable[..., T]) -> Callable[..., T]:
    """Each push repeats the same few texts. Long ones are not kept, since no limit counts them."""
    cached = functools.lru_cache(4096)(function)

    def call(*texts: bytes | str) -> T:
        return (cached if sum(map(len, texts)) <= _LONGEST_CACHED else function)(*texts)

    return call


@cached_if_short
def describe(name: bytes, kind: Kind, help: bytes) -> Description:
    exported = "ray_" + re.sub(rb"\W", b"_", name).decode()
    if kind == "counter":
        exported = exported.removesuffix("_total") + "_total"
    return Description(exported, kind, _escaped(help[:_LONGEST_HELP]))


def label(key: bytes, value: bytes) -> tuple[str, str]:
    """Return a valid name, and the label as text. To Prometheus, an empty label is no label."""
    name = re.sub(r"^(_+|(?=\d)|$)", "_", re.sub(rb"\W", b"_", key).decode(), count=1)
    quoted = _escaped(value).replace('"', r"\"")
    return name, f'{name}="{quoted}"' if value else ""


def _escaped(text: bytes) -> str:
    return text.decode(errors="replace").replace("\\", r"\\").replace("\n", r"\n")
