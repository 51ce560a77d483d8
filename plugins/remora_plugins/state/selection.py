"""Filtering and limiting rows as they pass by, so that only those of the answer are kept."""

from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec

from remora.api import Agent, BadRequest
from remora.api.provisional import suggestion
from remora_plugins.state.home import ray_version
from remora_plugins.state.rows import Columns, Row

_BOOLEANS = {"1": "true", "0": "false"}


class ListQuery(msgspec.Struct, frozen=True):
    limit: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 100
    detail: bool = False
    filter_keys: tuple[str, ...] = ()
    filter_predicates: tuple[Literal["=", "!="], ...] = ()
    filter_values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not len(self.filter_keys) == len(self.filter_predicates) == len(self.filter_values):
            raise ValueError("each filter needs a key, a predicate and a value")

    @property
    def filters(self) -> list[tuple[str, str, str]]:
        keys = (key.lower() for key in self.filter_keys)
        return list(zip(keys, self.filter_predicates, self.filter_values, strict=True))


class Selection:
    def __init__(self, agent: Agent, query: ListQuery, columns: Columns) -> None:
        self._agent = agent
        self._query = query
        self._filters = query.filters
        self._columns = columns
        self._rows: list[Row] = []
        self._seen = self._matched = 0
        for key, _, _ in self._filters:
            if key not in columns.filterable:
                hint = suggestion(key, columns.filterable)
                raise BadRequest(f"There is no filter on the column {key[:80]!r}{hint}")

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._seen += 1
            if all(_equals(row[key], value) == (how == "=") for key, how, value in self._filters):
                self._matched += 1
                if len(self._rows) < self._query.limit:
                    self._rows.append(row)

    async def result(self, missing: Iterable[str] = ()) -> dict[str, object]:
        added_in = self._columns.added_in
        version = await ray_version(self._agent) if added_in else None
        too_new = {column for column, since in added_in.items() if version and version < since}

        def shown(column: str) -> bool:
            return column not in too_new and (self._query.detail or column in self._columns.brief)

        return {
            "total": self._seen,
            "num_after_truncation": self._seen,
            "num_filtered": self._matched,
            "result": [{key: row[key] for key in filter(shown, row)} for row in self._rows],
            "partial_failure_warning": " ".join(missing),
            "warnings": None,
        }


def _equals(cell: object, text: str) -> bool:
    if isinstance(cell, bool):
        text = _BOOLEANS.get(text, text)
    return cell is not None and str(cell).lower() == text.lower()
