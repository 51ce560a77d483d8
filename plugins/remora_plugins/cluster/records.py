"""What we keep in the store, and under which keys.

The only conditional write is put-if-absent, so only its agent writes a key while it is alive.
"""

from collections.abc import Mapping
from typing import Self, TypeVar

import msgspec

from remora.api import Job, Node

FORMAT = 1

AGENTS = "agent/"
REFILL = "refill"


class Claim(msgspec.Struct, frozen=True, kw_only=True):
    """Says whose job has a submission id."""

    format: int = FORMAT
    uid: str
    owner: str
    start_time: int

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls(uid=job.uid, owner=job.owner, start_time=job.start_time)


class Cursor(msgspec.Struct, frozen=True, kw_only=True):
    """How far an agent has published. It is kept in the store, and so is lost with the copies."""

    format: int = FORMAT
    sequence: int
    time: int


class Until(msgspec.Struct, frozen=True, kw_only=True):
    """A marker that expires."""

    format: int = FORMAT
    time: int


class Death(msgspec.Struct, frozen=True, kw_only=True):
    """The verdict that an agent is dead. It lapses when the agent sends a later heartbeat."""

    format: int = FORMAT
    heartbeat_time: int


R = TypeVar("R", Claim, Cursor, Death, Until, Job, Node)

encode = msgspec.json.encode


def read(found: Mapping[str, bytes], key: str, type: type[R]) -> R | None:
    """Return a record, or None if it is missing, damaged, or from a newer release."""
    try:
        record = msgspec.json.decode(found[key], type=type)
    except (KeyError, msgspec.DecodeError, UnicodeDecodeError):
        return None
    return record if record.format <= FORMAT else None


def agent_key(agent_id: str) -> str:
    return f"{AGENTS}{agent_id}"


def forgotten_key(agent_id: str) -> str:
    return f"{AGENTS}{agent_id}/forgotten"


def dead_key(agent_id: str) -> str:
    return f"dead/{agent_id}"


def starting_key(agent_id: str) -> str:
    return f"starting/{agent_id}"


def cursor_key(agent_id: str) -> str:
    return f"cursor/{agent_id}"


def claim_key(id: str) -> str:
    return f"id/{id}"


def eviction_key(uid: str) -> str:
    return f"evicting/{uid}"


def copies_prefix(agent_id: str) -> str:
    return f"job/{agent_id}/"


def copy_key(agent_id: str, start_time: int, uid: str) -> str:
    """These sort as jobs do in a page."""
    return f"{copies_prefix(agent_id)}{start_time:015}.{uid}"


def position_of(copy_key: str) -> tuple[int, str]:
    start_time, _, uid = copy_key.rpartition("/")[2].partition(".")
    return int(start_time), uid
