"""The [arrays] section."""

from typing import Annotated

import msgspec

from remora.api import Settings

Limit = Annotated[int, msgspec.Meta(ge=1, le=100_000)]


class ArraySettings(Settings, frozen=True):
    """Each limits how many elements of one array are unfinished at once."""

    default_limit: Limit | None = None
    """Without `%N`. By default the node's CPUs, and at least 16."""
    default_cluster_limit: Limit = 100
    """Without `%N`, for elements that ask for resources or may run on any node."""
    max_limit: Limit = 1000
