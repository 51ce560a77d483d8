"""Ray's own UI, served from the node's Ray, and the routes of Ray's dashboard that it reads."""

import dataclasses
from collections.abc import Iterable

from remora.api import Route, hookimpl
from remora_plugins.dashboard import ray_routes, ui_routes

REMORA_API = 1


@hookimpl
def routes() -> Iterable[Route]:
    # Other plugins were free to take paths as plain as /events before this one came.
    own = (*ui_routes.table, *ray_routes.table)
    return [dataclasses.replace(route, replaceable=True) for route in own]
