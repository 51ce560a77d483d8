"""Ray's own UI, served from the node's Ray, and the routes of Ray's dashboard that it reads."""

from collections.abc import Iterable

from remora.api import Route, hookimpl
from remora_plugins.dashboard import ray_routes, ui_routes

REMORA_API = 1


@hookimpl
def routes() -> Iterable[Route]:
    return [*ui_routes.table, *ray_routes.table]
