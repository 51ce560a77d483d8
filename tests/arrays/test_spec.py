"""Slurm's syntax for indices."""

import pytest

from remora.api import BadRequest
from remora_plugins.arrays.spec import format_indices, parse_spec


@pytest.mark.parametrize(
    ("text", "indices", "limit"),
    [
        ("7", [7], None),
        ("0-3", [0, 1, 2, 3], None),
        ("0,6,16-18", [0, 6, 16, 17, 18], None),
        ("0-15:4", [0, 4, 8, 12], None),
        ("1-7:2,20%2", [1, 3, 5, 7, 20], 2),
        (" 9, 003-4 % 1 ", [3, 4, 9], 1),
        ("[1-2]%5", [1, 2], 5),
        ("0-6:2,0-6:3,4", [0, 2, 3, 4, 6], None),
        ("0-4294967295:4294967295", [0, 4294967295], None),
    ],
)
def test_ranges_lists_and_steps_are_read(text, indices, limit):
    spec = parse_spec(text)

    assert (list(spec), len(spec), spec.limit) == (indices, len(indices), limit)
    assert spec.highest() == indices[-1]
    assert [index for index in range(25) if index in spec] == [i for i in indices if i < 25]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "is not an index") for text in ("", "1,", "-1", "1-", "1:2", "1.5", "٣", "%4")),
        *((text, "must be followed by") for text in ("1%", "1%0", "1%2%3", "1%2,3", "1%٣")),
        ("5-1", "ends before it begins"),
        ("1-5:0", "step of 0"),
        ("0-100000", "100,001 elements, and the limit is 100,000"),
        ("0-4294967295", "the limit is 100,000"),
        pytest.param("0-" + "9" * 100_000, "above the limit of 4,294,967,295", id="huge"),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause(text, cause):
    with pytest.raises(BadRequest, match=cause) as refusal:
        parse_spec(text)

    assert len(str(refusal.value)) < 250


def test_indices_are_written_as_ranges():
    assert format_indices([1, 3, 4, 5, 9], 3) == "1,3-5,9"
    assert format_indices([1, 3, 4, 5, 9], 2) == "1,3-5,..."
