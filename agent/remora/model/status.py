"""What the agent says about itself."""

from typing import Literal

import msgspec


class PluginStatus(msgspec.Struct, frozen=True, kw_only=True):
    """A failed plugin does nothing until a restart. A running one may have had an error."""

    name: str
    state: Literal["running", "failed", "disabled"]
    distribution: str | None = None
    version: str | None = None
    last_error: str | None = None
    last_error_time: int | None = None


class StoreStatus(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    address: str | None
    problem: str | None
    """Why the latest call to the store failed; null while it works."""


class AgentStatus(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    node_name: str
    url: str
    version: str
    pid: int
    start_time: int
    auth: bool
    state_dir: str
    ray_python: str
    store: StoreStatus
    journal_problem: str | None
    plugins: list[PluginStatus]
