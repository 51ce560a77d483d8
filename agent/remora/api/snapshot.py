"""Adding to the cluster snapshot, and to `/metrics`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from remora.model.marks import Provisional

if TYPE_CHECKING:
    from remora.api.agent import Agent


@dataclass(frozen=True)
class Section:
    """A part of the snapshot. `collect` returns anything that msgspec can encode, or a `Partial`.

    If that is a long list, or an object with long lists as its values, the snapshot cuts their
    ends off and says so: put what matters first.
    """

    name: str
    collect: Callable[[Agent], Awaitable[object]]
    type: Any = Any
    """Describes the value in the snapshot's JSON Schema."""
    timestamps: tuple[str, ...] = ()
    """Keys, at any depth, whose values move with the clock and so do not count for the ETag."""
    replaceable: Provisional[bool] = False
    """Gives way to a section of this name from a plugin that loads later."""


@dataclass(frozen=True)
class Partial:
    """A section's value, with the reason for each part of it that is absent or out of date."""

    value: object
    missing: Mapping[str, str] = field(default_factory=dict)
    stale: Mapping[str, str] = field(default_factory=dict)
    truncated: Provisional[Mapping[str, str]] = field(default_factory=dict)
    """The lists that the section has cut itself."""


@dataclass(frozen=True)
class Metric:
    """One sample. Those of one name differ in their labels, and a counter's ends in `_total`."""

    name: str
    value: float
    help: str
    _: KW_ONLY
    kind: Literal["gauge", "counter"] = "gauge"
    labels: Mapping[str, str] = field(default_factory=dict)
    replaceable: Provisional[bool] = False
    """Is left out if an earlier plugin has a metric of this name, so mark the hook `trylast`."""
