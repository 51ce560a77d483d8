"""What a plugin keeps on this node's disk: its tables, and the things that it must give back."""

from collections.abc import Sequence
from typing import Any, Protocol

import msgspec

from remora.model.marks import provisional

Statement = tuple[str, Sequence[object]]
"""SQL and its parameters."""


class Journal(Protocol):
    """The agent's SQLite database. A plugin makes its tables with `journal_migrations`."""

    async def write(self, *statements: Statement) -> int:
        """Run the statements as one synced transaction, and return the rows that the last changed.

        Writes apply in the order of their calls, even if the caller is cancelled meanwhile.
        Raises `DiskFull` or `Unavailable`, with nothing written.
        """

    def read(self, sql: str, *parameters: object) -> list[Any]:
        """Return the rows of a small, indexed query at once."""

    async def scan(self, sql: str, *parameters: object) -> list[Any]:
        """Return the rows of a query that may take long, without holding up the agent."""


class Hold(msgspec.Struct, frozen=True):
    """A note that `plugin` has taken, or is about to take, something on behalf of `owner`.

    A job's `uid` owns what lasts until the job ends, and its `attempt_key` what lasts for
    one attempt. Any other text may be an owner too.
    """

    plugin: str
    owner: str
    kind: str
    key: str = ""


class Holds(Protocol):
    """Record a hold before taking the thing; the `release_hold` hook then gives it back."""

    async def take(self, holds: Sequence[Hold], *along_with: Statement) -> None:
        """Record the holds, in one transaction with the statements. Safe to repeat."""

    async def release(
        self, owners: Sequence[str], *along_with: Statement, moved: Sequence[Hold] = ()
    ) -> None:
        """Have all holds of these owners released, now and until it works.

        Holds in `moved` are forgotten instead, because another agent has them now.
        """

    def held(
        self, *, plugin: str | None = None, owner: str | None = None, key: str | None = None
    ) -> list[Hold]:
        """Return the matching holds whose owners have not released them."""

    @provisional
    def releasing(self, owner: str) -> list[Hold]:
        """Return the owner's holds that are released but not yet given back."""
