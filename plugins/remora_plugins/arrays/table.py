"""What has become of each element, which outlasts the element's own record.

A row is inserted in the transaction that stores the element, so none is made twice or skipped.
Outcomes are written later, in batches: until then the element's record or tombstone has them.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from remora.api import Job, JobEvent, JobStatus, Journal, Statement

MIGRATIONS = [
    """
    CREATE TABLE array_elements (
        array TEXT NOT NULL,
        number INTEGER NOT NULL,
        status TEXT NOT NULL,
        made INTEGER NOT NULL,
        moved_to TEXT,
        cause TEXT,
        PRIMARY KEY (array, number)
    ) WITHOUT ROWID;
    """
]

_PAGE = 100
_LONGEST_CAUSE = 300
_VALUES = "INTO array_elements VALUES (?, ?, ?, ?, ?, ?)"


class Row(NamedTuple):
    number: int
    """The element's index."""
    status: JobStatus = JobStatus.PENDING
    """PENDING until the outcome is known."""
    made: bool = True
    """False if it was stopped or refused before it had a record."""
    moved_to: str | None = None
    """The agent that it was handed over to."""
    cause: str | None = None
    """Why it failed, in one line."""

    def ended_as(self, last: Job | JobEvent) -> Self:
        if last.status is not JobStatus.FAILED:
            return self._replace(status=last.status)
        # A tombstone has no message.
        code = f"The entrypoint failed with exit code {last.exit_code}." if last.exit_code else ""
        return self.failed(last.message.partition(" Its last output:")[0] or code)

    def failed(self, cause: str) -> Self:
        line = cause.partition("\n")[0][:_LONGEST_CAUSE]
        return self._replace(status=JobStatus.FAILED, cause=line)


class ElementTable:
    """The rows of one array."""

    def __init__(self, journal: Journal, array_uid: str) -> None:
        self._journal = journal
        self._array = array_uid

    def insertion(self, row: Row) -> Statement:
        """This fails if the element has a row, and so settles a race between a stop and a start."""
        return f"INSERT {_VALUES}", (self._array, *row)

    async def insert_if_absent(self, row: Row) -> bool:
        return bool(await self._journal.write((f"INSERT OR IGNORE {_VALUES}", (self._array, *row))))

    async def save(self, rows: Iterable[Row]) -> None:
        await self._journal.write(*((f"REPLACE {_VALUES}", (self._array, *row)) for row in rows))

    async def delete(self, rows: Iterable[Row]) -> None:
        sql = "DELETE FROM array_elements WHERE array = ? AND number = ?"
        await self._journal.write(*((sql, (self._array, row.number)) for row in rows))

    def get(self, index: int) -> Row | None:
        return next(iter(self._select("number = ?", index)), None)

    def pages(self, status: JobStatus | None = None) -> Iterator[list[Row]]:
        """Yield the rows by index, each page as it is when it is reached."""
        where = f"number > ? AND status = ifnull(?, status) ORDER BY number LIMIT {_PAGE}"
        after = -1
        while page := self._select(where, after, status):
            yield page
            after = page[-1].number

    def rows(self, status: JobStatus | None = None) -> Iterator[Row]:
        return (row for page in self.pages(status) for row in page)

    def without_a_row(self, ascending: Iterable[int]) -> Iterator[int]:
        recorded = self._numbers()
        ahead = next(recorded, None)
        for index in ascending:
            while ahead is not None and ahead < index:
                ahead = next(recorded, None)
            if index != ahead:
                yield index

    def counts(self) -> Counter[JobStatus]:
        sums = ", ".join(f"count(*) FILTER (WHERE status = '{each}')" for each in JobStatus)
        sql = f"SELECT {sums} FROM array_elements WHERE array = ?"
        return Counter(dict(zip(JobStatus, self._journal.read(sql, self._array)[0], strict=True)))

    async def succeeded(self) -> set[int]:
        sql = "SELECT number FROM array_elements WHERE array = ? AND status = 'SUCCEEDED'"
        return {number for (number,) in await self._journal.scan(sql, self._array)}

    def _numbers(self) -> Iterator[int]:
        sql = "SELECT number FROM array_elements WHERE array = ? AND number > ? ORDER BY number"
        after = -1
        while page := self._journal.read(f"{sql} LIMIT {_PAGE}", self._array, after):
            for (after,) in page:
                yield after

    def _select(self, where: str, *values: object) -> list[Row]:
        columns = ", ".join(Row._fields)
        sql = f"SELECT {columns} FROM array_elements WHERE array = ? AND {where}"
        return [
            Row(number, JobStatus(status), bool(made), *rest)
            for number, status, made, *rest in self._journal.read(sql, self._array, *values)
        ]
