"""How arrays and their elements are told apart, by agents and by clients."""

import re

from remora.model.jobs import Job

ARRAY_KEY = "remora/array"
"""The metadata key that makes a submission an array."""
ARRAY_ID_KEY = "remora_array_id"
"""The metadata key that names an element's array. It is no policy, so any agent accepts it."""

_ELEMENT_ID = re.compile(r"(.+)_(0|[1-9][0-9]{0,9})")


def is_array(job: Job) -> bool:
    """By its metadata, because an agent of an earlier release drops the field `array`."""
    return ARRAY_KEY in (job.metadata or {})


def array_id_of(element: Job) -> str:
    return (element.metadata or {})[ARRAY_ID_KEY]


def element_id(array_id: str, index: int) -> str:
    return f"{array_id}_{index}"


def split_element_id(id: str) -> tuple[str, int] | None:
    """Return the array's id and the index, if `id` has the form of an element's."""
    match = _ELEMENT_ID.fullmatch(id)
    return (match[1], int(match[2])) if match else None
