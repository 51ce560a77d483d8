"""The files in a job's own directory, over HTTP."""

from collections.abc import Iterable

from remora.api import Route, hookimpl
from remora_plugins.job_files.routes import table

REMORA_API = 1


@hookimpl
def routes() -> Iterable[Route]:
    return table
