"""Filtering and limiting rows as they pass by, so that only those of the answer are kept."""

import itertools
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from aiohttp import web

from remora.api import BadRequest
from remora.api.provisional import Filter, Listing, paced, suggestion
from remora_plugins.state.columns import Columns
from remora_plugins.state.envelope import success
from remora_plugins.state.rows import Row
from remora_plugins.state.streaming import ITEMS, send_json
from remora_plugins.state.version import Version

T = TypeVar("T")


class FilterQuery(msgspec.Struct, frozen=True):
    filter_keys: tuple[str, ...] = ()
    filter_predicates: tuple[Literal["=", "!="], ...] = ()
    filter_values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not len(self.filter_keys) == len(self.filter_predicates) == len(self.filter_values):
            raise ValueError("each filter needs a key, a predicate and a value")


class ListQuery(FilterQuery, frozen=True):
    limit: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 100
    detail: bool = False


class Selection:
    """Applies a query's filters, and counts what Ray's client needs for its notices."""

    def __init__(self, query: FilterQuery, columns: Columns) -> None:
        self.columns = columns
        self.warnings: list[str] = []
        self.missing: list[str] = []
        parts = zip(query.filter_keys, query.filter_predicates, query.filter_values, strict=True)
        self._filters = [Filter(key.lower(), value, how == "=") for key, how, value in parts]
        self._seen = self._matched = self._unseen = 0
        for each in self._filters:
            if each.column not in columns.filterable:
                hint = suggestion(each.column, columns.filterable)
                raise BadRequest(f"There is no filter on the column {each.column[:80]!r}{hint}")

    def filters_on(self, *columns: str) -> list[Filter]:
        return [each for each in self._filters if each.column in columns]

    async def matches(self, listing: Listing[T], to_row: Callable[[T], Row]) -> list[T]:
        found = listing.rows
        if self._filters:
            found = [item async for item in paced(found) if self._accepts(to_row(item))]
        self._seen += len(listing.rows) + listing.filtered
        self._matched += len(found)
        self._unseen += listing.truncated + listing.dropped
        self.missing += listing.missing
        return found

    def reply(self, result: object) -> dict[str, object]:
        return {
            "total": self._seen + self._unseen,
            "num_after_truncation": self._seen,
            "num_filtered": self._matched,
            "result": result,
            "partial_failure_warning": " ".join(self.missing),
            "warnings": self.warnings or None,
        }

    def _accepts(self, row: Row) -> bool:
        return all(each.accepts(row[each.column]) for each in self._filters)


class Page(Selection):
    """Keeps the first rows that match, in the columns that a client of `version` knows."""

    def __init__(self, query: ListQuery, columns: Columns, version: Version | None) -> None:
        super().__init__(query, columns)
        self._query = query
        self._too_new = {c for c, since in columns.added_in.items() if version and version < since}
        self._room = query.limit
        self._parts: list[Iterable[Row]] = []

    async def add(
        self,
        listing: Listing[T],
        to_row: Callable[[T], Row],
        order: Callable[[T], Any] | None = None,
        details: Callable[[T], Row] | None = None,
    ) -> None:
        """`details` gives the columns that are costly, and that no filter looks at."""

        def shown(item: T) -> Row:
            row = to_row(item) | (details(item) if details and self._query.detail else {})
            wanted = row if self._query.detail else self.columns.brief
            return {column: row[column] for column in wanted if column not in self._too_new}

        found = await self.matches(listing, to_row)
        if kept := (sorted(found, key=order) if order else found)[: self._room]:
            self._room -= len(kept)
            self._parts.append(map(shown, kept))

    async def send(self, request: web.Request) -> web.StreamResponse:
        return await send_json(request, success(self.reply(ITEMS)), itertools.chain(*self._parts))
