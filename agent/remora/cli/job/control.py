"""`remora job wait`, `stop` and `delete`."""

import sys

import click

from remora import Client
from remora.api import Duration, json_option, pass_client, print_notice
from remora.cli.job.outcome import exit_code, report, reveal_option


@click.command()
@click.argument("id")
@click.option(
    "--timeout", type=Duration.parse, metavar="DURATION", help="Give up, and exit with 124."
)
@reveal_option
@json_option
@pass_client
def wait(client: Client, id: str, timeout: float | None, reveal: bool, as_json: bool) -> None:
    """Wait for a job or an array to end, and exit with its code."""
    job = client.wait(id, timeout, reveal=reveal)
    report(job, as_json=as_json)
    sys.exit(exit_code(job))


@click.command()
@click.argument("id")
@click.option("--no-wait", is_flag=True, help="Return before the job has ended.")
@json_option
@pass_client
def stop(client: Client, id: str, no_wait: bool, as_json: bool) -> None:
    """End a job, with every process that it started, or a whole array."""
    client.stop(id)
    report(client.wait(id, 0 if no_wait else None), as_json=as_json)


@click.command()
@click.argument("id")
@pass_client
def delete(client: Client, id: str) -> None:
    """Remove a finished job, its log and its files, or a whole array."""
    client.delete(id)
    print_notice(f"Job {id!r} is deleted.")
