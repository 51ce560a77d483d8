"""Our messages, which `protos/` declares, and their fields as plain values."""

import functools
from collections.abc import Iterable, Mapping, MutableSequence
from pathlib import Path
from typing import Any

import msgspec

from remora.api.provisional import Proto, load_proto

Release = tuple[int, ...]


@functools.cache
def proto(name: str) -> Proto:
    return load_proto(Path(__file__).with_name("protos") / f"{name}.proto")


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def texts(pairs: Iterable[Any]) -> dict[str, str]:
    return dict(sorted((text(pair.key), text(pair.value)) for pair in pairs))


def mapping(field: Mapping[str, Any]) -> dict[str, Any]:
    return dict(sorted(field.items()))


def optional_id(raw: bytes) -> str | None:
    """Ray writes a missing id as nothing, or as all ones."""
    return raw.hex() if raw.strip(b"\xff") else None


def json_object(data: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(data, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {}


def enum_name(message: Any, field: str) -> str:
    return _enum_names(message.DESCRIPTOR, field).get(getattr(message, field), "UNKNOWN")


@functools.cache
def _enum_names(description: Any, field: str) -> dict[int, str]:
    values = description.fields_by_name[field].enum_type.values
    return {value.number: value.name for value in values}


def optional(message: Any, field: str) -> Any:
    """Return a field as the state API shows it, or None if it was not sent."""
    return _plain(message, field) if message.HasField(field) else None


def _plain(message: Any, field: str) -> Any:
    value = getattr(message, field)
    if isinstance(value, bytes):
        return value.hex() if field.endswith("_id") else text(value)
    if isinstance(value, MutableSequence):
        return [item if isinstance(item, str) else _as_dict(item) for item in value]
    description = message.DESCRIPTOR.fields_by_name[field]
    if description.enum_type:
        return enum_name(message, field)
    return _as_dict(value) if description.message_type else value


def _as_dict(message: Any) -> dict[str, Any]:
    return {
        field.name: _plain(message, field.name)
        for field in message.DESCRIPTOR.fields
        if not field.has_presence or message.HasField(field.name)
    }
