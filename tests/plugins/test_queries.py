"""`read_query` with the types that an author may well write."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import pytest
from aiohttp.test_utils import make_mocked_request

from remora.api import read_query


@pytest.mark.parametrize(
    ("type", "expected"),
    [
        (list[int], [1, 2]),
        (list[int] | None, [1, 2]),
        (Annotated[list[int], msgspec.Meta(max_length=2)] | None, [1, 2]),
        (list, ["1", "2"]),
        (Sequence[int], [1, 2]),
        (tuple[int, ...], (1, 2)),
        (frozenset[int], {1, 2}),
        (str | None, "2"),
        (Any, "2"),
    ],
)
def test_a_key_repeats_for_any_kind_of_list(type, expected):
    query = msgspec.defstruct("Query", [("job_ids", type)], rename="kebab")
    request = make_mocked_request("GET", "/?job-ids=1&job-ids=2")

    assert read_query(request, query).job_ids == expected
