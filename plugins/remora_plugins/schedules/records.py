"""The journal's tables: this agent's schedules, and what became of each of their times."""

from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from remora.api import Journal, ScheduleSpec, Statement

MIGRATIONS = [
    """
    -- Each time up to `handled_until` has been started or skipped. It never moves back.
    CREATE TABLE schedules (
        name TEXT PRIMARY KEY, handled_until INTEGER NOT NULL, record BLOB NOT NULL
    );

    -- A run has a `handle` until its outcome is known.
    CREATE TABLE schedules_runs (
        number INTEGER PRIMARY KEY, schedule TEXT NOT NULL, handle TEXT, run BLOB NOT NULL
    );
    CREATE INDEX schedules_runs_by_schedule ON schedules_runs (schedule);
    """
]

RUNS_KEPT = 100

_TRIM = f"""
    DELETE FROM schedules_runs WHERE schedule = ?1 AND handle IS NULL AND number <= (
        SELECT number FROM schedules_runs WHERE schedule = ?1
        ORDER BY number DESC LIMIT 1 OFFSET {RUNS_KEPT}
    )
"""


class Record(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1
    owner: str
    """Of the holds on its code. Each version of a schedule has its own."""
    created: int
    spec: ScheduleSpec
    paused: bool
    """Starts as the spec's, and follows the `pause` and `resume` commands."""
    paused_by_command: bool = False
    """No new version undoes such a pause."""
    kind: str
    template: Any


class Run(msgspec.Struct, frozen=True, kw_only=True):
    """What was started at one time, or else a row of times that were skipped for one reason."""

    time: int
    status: Literal["STARTED", "SUCCEEDED", "FAILED", "STOPPED", "SKIPPED", "UNKNOWN"]
    id: str | None = None
    manual: bool = False
    message: str = ""
    skipped: int = 0
    last_skipped: int | None = None


def names(journal: Journal) -> list[str]:
    return [name for (name,) in journal.read("SELECT name FROM schedules ORDER BY name")]


class Rows:
    """Those of one schedule. Methods that return statements write nothing themselves."""

    def __init__(self, journal: Journal, name: str) -> None:
        self._read = journal.read
        self.name = name

    def record(self) -> Record | None:
        rows = self._read("SELECT record FROM schedules WHERE name = ?", self.name)
        return msgspec.json.decode(rows[0][0], type=Record) if rows else None

    def handled_until(self) -> int:
        [(time,)] = self._read("SELECT handled_until FROM schedules WHERE name = ?", self.name)
        return int(time)

    def runs(self, limit: int = RUNS_KEPT) -> list[Run]:
        return [run for _, run in self._newest(limit)]

    def active(self) -> dict[str, Run]:
        sql = "SELECT handle, run FROM schedules_runs WHERE schedule = ? AND handle IS NOT NULL"
        return {handle: _decode(run) for handle, run in self._read(sql, self.name)}

    def saving(self, record: Record) -> Statement:
        sql = "INSERT INTO schedules VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET record = ?3"
        return sql, [self.name, record.created, msgspec.json.encode(record)]

    def erasing(self) -> list[Statement]:
        return [
            ("DELETE FROM schedules WHERE name = ?", [self.name]),
            ("DELETE FROM schedules_runs WHERE schedule = ?", [self.name]),
        ]

    def advancing(self, time: int) -> Statement:
        sql = "UPDATE schedules SET handled_until = max(handled_until, ?) WHERE name = ?"
        return sql, [time, self.name]

    def starting(self, run: Run, handle: str) -> list[Statement]:
        return self._adding(run, handle) + ([] if run.manual else [self.advancing(run.time)])

    def ending(self, handle: str, run: Run) -> Statement:
        sql = "UPDATE schedules_runs SET handle = NULL, run = ? WHERE schedule = ? AND handle = ?"
        return sql, [msgspec.json.encode(run), self.name, handle]

    def skipping(self, first: int, last: int, count: int, reason: str) -> list[Statement]:
        for number, run in self._newest(1):
            if (run.status, run.message) == ("SKIPPED", reason):
                longer = replace(run, skipped=run.skipped + count, last_skipped=last)
                sql = "UPDATE schedules_runs SET run = ? WHERE number = ?"
                return [(sql, [msgspec.json.encode(longer), number]), self.advancing(last)]
        run = Run(time=first, status="SKIPPED", message=reason, skipped=count, last_skipped=last)
        return [*self._adding(run, None), self.advancing(last)]

    def _adding(self, run: Run, handle: str | None) -> list[Statement]:
        row = [self.name, handle, msgspec.json.encode(run)]
        return [("INSERT INTO schedules_runs VALUES (NULL, ?, ?, ?)", row), (_TRIM, [self.name])]

    def _newest(self, limit: int) -> list[tuple[int, Run]]:
        sql = "SELECT number, run FROM schedules_runs WHERE schedule = ? ORDER BY 1 DESC LIMIT ?"
        return [(number, _decode(run)) for number, run in self._read(sql, self.name, limit)]


def _decode(run: bytes) -> Run:
    return msgspec.json.decode(run, type=Run)
