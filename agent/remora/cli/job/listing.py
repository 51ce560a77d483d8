"""`remora job list`: submissions from the agent's pages, with Ray's plain drivers among them."""

import contextlib
import heapq
import itertools
import sys
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import click

from remora import Client
from remora.api import (
    Duration,
    Job,
    JobDetails,
    JobQuery,
    JobStatus,
    Unavailable,
    convert,
    format_time,
    json_option,
    now_ms,
    pass_client,
    print_json,
    print_notice,
    print_table,
)
from remora.cli.job.outcome import reveal_option
from remora.cli.job.status import elapsed
from remora.model.arrays import ARRAY_ID_KEY

_LARGEST_PAGE = 1000


def _time_ms(text: str) -> int:
    """Read a time ago, such as "2h", or a date. A bare number could be either."""
    if text.strip()[-1:].isalpha():
        with contextlib.suppress(ValueError):
            return int(max(now_ms() - Duration.parse(text) * 1000, 0))
    try:
        return max(int(datetime.fromisoformat(text).timestamp() * 1000), 0)
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is neither like 2h nor like 2026-01-31T09:00."
        ) from None


@click.command("list")
@click.option(
    "--status",
    multiple=True,
    type=click.Choice(JobStatus, case_sensitive=False),
    help="Only jobs with this status. May repeat.",
)
@click.option("--node", metavar="NAME", help="Only this agent's jobs.")
@click.option("--array", metavar="ID", help="Only this array's elements.")
@click.option("--metadata", multiple=True, metavar="KEY=VALUE", help="Must match. May repeat.")
@click.option("--since", type=_time_ms, metavar="WHEN", help="Submitted since 2h ago, or a date.")
@click.option("--until", type=_time_ms, metavar="WHEN", help="Submitted before then.")
@click.option("--limit", type=click.IntRange(1), default=50, metavar="N", help="At most N [50].")
@click.option("--all", "everything", is_flag=True, help="Show every job that matches.")
@click.option("--cursor", metavar="CURSOR", help="Go on from where an earlier list ended.")
@reveal_option
@json_option
@pass_client
def list_jobs(client: Client, limit: int, everything: bool, as_json: bool, **filters: Any) -> None:
    """List jobs, newest first."""
    if (array := filters.pop("array")) is not None:
        filters["metadata"] += (f"{ARRAY_ID_KEY}={array}",)
    page_size = _LARGEST_PAGE if everything else min(limit + 1, _LARGEST_PAGE)
    query = convert({**filters, "limit": page_size}, JobQuery, "The filter")
    found = heapq.merge(client.jobs(query), _drivers(client, query), key=_position, reverse=True)
    shown = list(itertools.islice(found, None if everything else min(limit, sys.maxsize)))
    cursor = "{}.{}".format(*_position(shown[-1])) if next(found, None) else None
    if as_json:
        jobs = [job for job in shown if isinstance(job, Job)]
        drivers = [job for job in shown if not isinstance(job, Job)]
        print_json({"jobs": jobs, "drivers": drivers, "next_cursor": cursor})
        return
    print_table(["ID", "STATUS", "NODE", "SUBMITTED", "TIME", "ENTRYPOINT"], map(_row, shown))
    if cursor:
        print_notice(f"There are older jobs: add --all, or --cursor {cursor}")


def _drivers(client: Client, query: JobQuery) -> Iterator[Job | JobDetails]:
    if query.node:
        return
    try:
        drivers = client.drivers(reveal=query.reveal)
    except Unavailable as error:
        print_notice(f"The list lacks Ray's drivers: {error}")
        return
    for driver in sorted(drivers, key=_position, reverse=True):
        if query.selects(driver.status, driver.metadata, _position(driver)):
            yield driver


def _position(job: Job | JobDetails) -> tuple[int, str]:
    if isinstance(job, Job):
        return JobQuery.position(job)
    return job.start_time or 0, job.submission_id or job.job_id or ""


def _row(job: Job | JobDetails) -> list[object]:
    if isinstance(job, Job):
        id, node = job.id, job.node
    else:
        id, node = _position(job)[1], "(driver)" if job.type == "DRIVER" else "(dashboard)"
    times = format_time(job.start_time), elapsed(job.start_time, job.end_time)
    return [id, job.status, node, *times, job.entrypoint]
