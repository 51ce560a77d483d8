"""Schedules as clients see them. Times are milliseconds since the epoch."""

from typing import Any, Literal

import msgspec

from remora.api import JobRequest, ScheduleSpec
from remora_plugins.schedules.records import Run

ROOT = "/remora/v1/schedules"


class NewSchedule(ScheduleSpec, frozen=True, kw_only=True):
    job: JobRequest


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    """What its agent tells the others of a schedule. It has no secrets."""

    name: str
    agent: str
    node: str
    cron: str
    timezone: str
    overlap: Literal["allow", "forbid", "replace"]
    starting_deadline_seconds: float | None
    paused: bool
    kind: str
    command: str
    next_time: int | None
    """In the past while a run is overdue, and null while it is paused."""
    active: int
    """How many of its runs have not ended."""
    last_run: Run | None
    message: str | None
    """Why a run is overdue, or why the schedule cannot fire."""


class Details(Summary, frozen=True, kw_only=True):
    """Only its own agent has these, so they are empty while that does not answer."""

    next_times: list[str] = []
    """The next three, in RFC 3339 and in its zone."""
    template: Any = None
    runs: list[Run] = []
    """Newest first."""


class Listing(msgspec.Struct, frozen=True):
    schedules: list[Summary]
    warning: str | None = None
    """Says so if other agents' schedules are missing."""


class Deleted(msgspec.Struct, frozen=True):
    deleted: bool
