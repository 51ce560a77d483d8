"""The files of cluster events, at sizes that real jobs would take too long to reach."""

import msgspec
import pytest

from remora.api import NotFound
from remora.api.provisional import RayEvent
from remora_plugins.state import event_files


def test_the_file_of_job_events_is_bounded_and_the_newest_are_read(tmp_path):
    for number in range(12_000):
        event = RayEvent(event_id=str(number), timestamp=number, message="x" * 700)
        event_files.append(tmp_path, [event])

    found = event_files.read(tmp_path)

    assert sum(path.stat().st_size for path in (tmp_path / "events").iterdir()) < 9 * 2**20
    assert [event.event_id for event in found.rows[-2:]] == ["11998", "11999"]
    assert 4000 < len(found.rows) <= 10_000


def test_an_event_that_is_written_twice_is_read_once_and_only_10_000_are(tmp_path):
    events = [RayEvent(event_id=str(number), timestamp=number) for number in range(10_005)]
    (tmp_path / "events").mkdir()
    (tmp_path / "events" / "event_GCS.log").write_bytes(
        msgspec.json.Encoder().encode_lines([*events, events[-1]])
    )

    found = event_files.read(tmp_path)

    assert (found.rows, found.truncated) == (events[5:], 5)


def test_a_log_directory_that_is_out_of_sight_is_not_an_empty_list(tmp_path):
    with pytest.raises(NotFound, match="cannot read Ray's log directory"):
        event_files.read(tmp_path / "in another container")
