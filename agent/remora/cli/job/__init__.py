"""`remora job`: the verbs and flags of `ray job`, and some of our own."""

import click

from remora.cli.job.control import delete, stop, wait
from remora.cli.job.debugging import inspect, stack
from remora.cli.job.files import download, files
from remora.cli.job.listing import list_jobs
from remora.cli.job.logs import logs
from remora.cli.job.rerun import rerun
from remora.cli.job.status import status
from remora.cli.job.submit import submit


@click.group(
    commands=[
        *(submit, rerun, status, logs, files, download),
        *(inspect, stack, wait, stop, list_jobs, delete),
    ]
)
def job() -> None:
    """Submit, follow and manage jobs."""


def _set_colour(ctx: click.Context, _: click.Parameter, choice: str | None) -> None:
    ctx.color = {"true": True, "false": False}.get(choice or "auto")


# Ray's flags for its own logger, accepted so that scripts written for `ray job` still run.
for _command in job.commands.values():
    _command.params += [
        click.Option(["--log-color"], hidden=True, expose_value=False, callback=_set_colour),
        click.Option(["--log-style"], hidden=True, expose_value=False),
        click.Option(["-v", "--verbose"], hidden=True, expose_value=False, count=True),
    ]
