"""Python stacks and CPU profiles of jobs' and Ray's processes, through py-spy."""

from collections.abc import Iterable

from remora.api import Route, Settings, hookimpl
from remora_plugins.profiling import ray_routes
from remora_plugins.profiling.routes import table
from remora_plugins.profiling.settings import ProfilingSettings

REMORA_API = 1


@hookimpl
def settings_type() -> type[Settings]:
    return ProfilingSettings


@hookimpl
def routes() -> Iterable[Route]:
    return [*ray_routes.table, *table]
