"""Turning filters on tasks into those that a release of the GCS takes."""

from collections.abc import Sequence

from remora.api import BadRequest
from remora.api.provisional import Filter
from remora_plugins.gcs.state.client import ID_DIGITS, binary_id
from remora_plugins.gcs.wire import Release, proto


def encode(filters: Sequence[Filter], drivers: bool, release: Release) -> tuple[bytes, bool]:
    """Return the filters for the GCS, and whether it has been given them all."""
    messages = proto("tasks").messages
    if release >= (2, 41):
        sent = messages["TaskFilters"](exclude_driver=not drivers)
        for each in filters:
            getattr(sent, each.column).add(differs=not each.equal, value=_value(each))
        return sent.SerializeToString(), True

    # With both of these, an older GCS would look only at the task id.
    usable = [each for each in filters if each.equal and each.column in ("task_id", "job_id")]
    chosen = usable[:1] if release else []
    ids = {each.column: _value(each) for each in chosen}
    sent = messages["TaskFiltersBefore2_41"](exclude_driver=not drivers, **ids)
    return sent.SerializeToString(), len(chosen) == len(filters)


def _value(filter: Filter) -> bytes:
    if filter.column not in ID_DIGITS:
        return filter.value.encode(errors="replace")
    if id := binary_id(filter):
        return id
    raise BadRequest(
        f"Ray's {filter.column} has {ID_DIGITS[filter.column]} hex digits, "
        f"which {filter.value[:80]!r} has not."
    )
