"""A section as JSON. It is encoded once, and all consumers are sent the same bytes."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import msgspec

_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@dataclass(frozen=True)
class Encoded:
    json: bytes
    digest: bytes
    cut: tuple[str, ...]
    """The keys of the lists that were cut; the empty key if the value itself was."""

    @classmethod
    def of(cls, json: bytes, limit: int, timestamps: Collection[str]) -> Self:
        json, cut = _shorten(json, limit)
        essence = json
        if timestamps:
            essence = msgspec.json.encode(_without(timestamps, msgspec.json.decode(json)))
        return cls(json, hashlib.sha1(essence, usedforsecurity=False).digest(), cut)


def _shorten(json: bytes, limit: int) -> tuple[bytes, tuple[str, ...]]:
    if not json.startswith(b"{"):
        shorter = _first_items(msgspec.Raw(json), limit)
        return (msgspec.json.encode(shorter), ("",)) if shorter else (json, ())
    fields = _split_object(json)
    cut = {key: items for key, value in fields.items() if (items := _first_items(value, limit))}
    return (msgspec.json.encode({**fields, **cut}) if cut else json), tuple(cut)


def _first_items(value: msgspec.Raw, limit: int) -> list[msgspec.Raw] | None:
    """Return the start of a list that is too long, and None for anything else."""
    items = _split_list(value) if memoryview(value)[:1] == b"[" else []
    return items[:limit] if len(items) > limit else None


def _without(keys: Collection[str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without(keys, item) for key, item in value.items() if key not in keys}
    if isinstance(value, list):
        return [_without(keys, item) for item in value]
    return value
