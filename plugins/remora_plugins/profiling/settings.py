"""The [profiling] section."""

import os

import msgspec

from remora.api import Agent, Duration, Settings
from remora.api.provisional import Denied


def _rays_variable() -> bool:
    return os.environ.get("RAY_DASHBOARD_ENABLE_PROFILING", "").lower() in ("1", "true")


class ProfilingSettings(Settings, frozen=True):
    dashboard: bool = msgspec.field(default_factory=_rays_variable)
    max_duration: Duration = Duration(60)
    py_spy: str | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.max_duration <= 3600:
            raise ValueError("max_duration must be from 1s to 1h")


def require_dashboard_profiling(agent: Agent) -> None:
    if not agent.settings(ProfilingSettings).dashboard:
        # Ray's status. Its UI opens these routes in a new tab, so no sign-in dialog appears.
        raise Denied(
            403,
            "profiling_off",
            f"Profiling from the dashboard is off on the node {agent.node_name!r}. Set "
            "`dashboard = true` under [profiling] for its agent, or use `remora job stack`.",
        )
