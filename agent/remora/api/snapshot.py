"""Adding to the cluster snapshot."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from remora.api.agent import Agent


@dataclass(frozen=True)
class Section:
    """A part of the snapshot. `collect` returns anything that msgspec can encode."""

    name: str
    collect: Callable[[Agent], Awaitable[object]]
