"""`remora schedule`."""

import shlex
from datetime import datetime
from typing import Any

import click

from remora import Client
from remora.api import (
    Duration,
    JobRequest,
    NotFound,
    format_duration,
    format_time,
    job_options,
    json_option,
    now_ms,
    pass_client,
    print_fields,
    print_json,
    print_notice,
    print_table,
)
from remora_plugins.schedules.cron import Cron
from remora_plugins.schedules.records import Run
from remora_plugins.schedules.views import ROOT, Details, Listing, NewSchedule, Summary

_RUNS_SHOWN = 20


@click.group()
def schedule() -> None:
    """Run jobs at set times."""


@schedule.command()
@click.argument("name")
@click.argument("entrypoint", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("--cron", required=True, metavar="EXPR", help="Such as '30 2 * * mon-fri' or @daily.")
@click.option("--timezone", default="UTC", metavar="ZONE", help="Such as Europe/Berlin [UTC].")
@click.option(
    "--overlap",
    type=click.Choice(["allow", "forbid", "replace"], case_sensitive=False),
    default="allow",
    help="What to do while an earlier run is active [allow].",
)
@click.option(
    "--starting-deadline-seconds",
    "--starting-deadline",
    type=lambda text: float(Duration.parse(text)),
    metavar="DURATION",
    help="Skip a run that would start later than this.",
)
@click.option("--paused", is_flag=True, help="Do not fire until `resume`.")
@click.option("--replace", is_flag=True, help="Change the schedule of that name, if there is one.")
@job_options
@json_option
@pass_client
def add(
    client: Client,
    entrypoint: tuple[str, ...],
    replace: bool,
    fields: dict[str, Any],
    as_json: bool,
    **spec: Any,
) -> None:
    """Add a schedule, which keeps its code, and print its next three times.

    \b
    remora schedule add nightly --cron '0 2 * * *' --working-dir . -- python train.py
    """
    Cron(spec["cron"], "UTC")  # So that a mistake shows before a long upload.
    if "runtime_env" in fields:
        fields["runtime_env"] = client.upload_runtime_env(fields["runtime_env"])
    new = NewSchedule(
        job=JobRequest(entrypoint=shlex.join(entrypoint), **fields),
        **spec,
    )
    method, path = ("PUT", _path(client, new.name)) if replace else ("POST", ROOT)
    added = client.request(method, path, Details, json=new)
    if as_json:
        return print_json(added)
    state = "is paused. Its next times" if added.paused else "fires next at these times"
    print_notice(f"The schedule {added.name!r} on {added.node!r} {state} ({added.timezone}):")
    return click.echo(_next_times(added))


@schedule.command("list")
@json_option
@pass_client
def list_(client: Client, as_json: bool) -> None:
    """List every agent's schedules."""
    found = client.get(ROOT, Listing)
    if found.warning:
        print_notice(found.warning)
    if as_json:
        return print_json(found.schedules)
    headings = ["NAME", "CRON", "ZONE", "NEXT", "ACTIVE", "LAST RUN", "NODE", "COMMAND"]
    print_table(headings, map(_row, found.schedules))
    for each in found.schedules:
        if each.message:
            print_notice(f"{each.name}: {each.message}")
    return None


@schedule.command()
@click.argument("name")
@click.option("--reveal", is_flag=True, help="With --json, show env_vars and URLs' credentials.")
@json_option
@pass_client
def show(client: Client, name: str, reveal: bool, as_json: bool) -> None:
    """Show a schedule, with its latest runs and what it has skipped."""
    found = client.get(_path(client, name), Details, query={"reveal": reveal})
    if as_json:
        return print_json(found)
    deadline = found.starting_deadline_seconds
    print_fields(
        {
            "Schedule": found.name,
            "State": "paused" if found.paused else "on",
            "Cron": f"{found.cron} ({found.timezone})",
            "Overlap": found.overlap,
            "Starting deadline": deadline and format_duration(deadline),
            "Kind": found.kind,
            "Command": found.command,
            "Node": found.node,
            "Next": None if found.paused else _next_times(found),
            "Message": found.message,
        }
    )
    if found.runs:
        click.echo()
        rows = map(_run_row, found.runs[:_RUNS_SHOWN])
        print_table(["TIME", "STATUS", "ID", "NOTE"], rows, cut=False)
    if len(found.runs) > _RUNS_SHOWN:
        print_notice("There are older runs: add --json.")
    return None


@schedule.command()
@click.argument("name")
@pass_client
def pause(client: Client, name: str) -> None:
    """Start no more runs. Those that are active go on."""
    client.request("POST", f"{_path(client, name)}/pause")
    print_notice(f"The schedule {name!r} is paused.")


@schedule.command()
@click.argument("name")
@pass_client
def resume(client: Client, name: str) -> None:
    """Fire again. As in Kubernetes, the latest time that was missed starts now."""
    found = client.request("POST", f"{_path(client, name)}/resume", Details)
    print_notice(f"The schedule {name!r} is on.")
    if found.next_time and found.next_time <= now_ms():
        unless = ", unless it is past its deadline" if found.starting_deadline_seconds else ""
        print_notice(f"The latest time that it has missed starts now{unless}.")


@schedule.command()
@click.argument("name")
@json_option
@pass_client
def run(client: Client, name: str, as_json: bool) -> None:
    """Start a run now, and print its id."""
    started = client.request("POST", f"{_path(client, name)}/run", Run)
    print_json(started) if as_json else click.echo(started.id)


@schedule.command()
@click.argument("name")
@pass_client
def delete(client: Client, name: str) -> None:
    """Remove a schedule. Its jobs stay, and those that are active go on."""
    client.request("DELETE", _path(client, name))
    print_notice(f"The schedule {name!r} is deleted.")


def _path(client: Client, name: str) -> str:
    if not name.strip("."):
        raise NotFound(f"There is no schedule {name!r}.")
    return f"{ROOT}/{client.quote(name)}"


def _next_times(found: Details) -> str:
    times = map(datetime.fromisoformat, found.next_times)
    return "\n".join(f"{time:%a %Y-%m-%d %H:%M:%S %z}" for time in times)


def _row(each: Summary) -> list[object]:
    wait = each.next_time and (each.next_time - now_ms()) / 1000
    coming = None if wait is None else f"in {format_duration(wait)}" if wait > 0 else "overdue"
    last = each.last_run and each.last_run.status
    when = [each.cron, each.timezone, "paused" if each.paused else coming]
    return [each.name, *when, each.active, last, each.node, each.command]


def _run_row(run: Run) -> list[object]:
    span = f"{run.skipped:,} times, until {format_time(run.last_skipped)}. " * (run.skipped > 1)
    return [format_time(run.time), run.status, run.id, span + run.message]
