"""The [snapshot] section."""

from typing import Annotated

import msgspec

from remora.api import Duration, Settings

Limit = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]


class SnapshotSettings(Settings, frozen=True):
    max_items: Limit = 10_000
    patience: Duration = Duration(1.8)

    def __post_init__(self) -> None:
        if not self.patience:
            raise ValueError("patience must be above zero")
