"""Turning untrusted data into typed values, with errors that name the field."""

import math
import re
from typing import Any, Literal, Self, TypeVar

import msgspec

from remora.model.errors import BadRequest, suggestion

T = TypeVar("T")

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1}
for _power, _prefix in enumerate("kmgt", start=1):
    _BYTES |= {f"{_prefix}b": 1000**_power, f"{_prefix}ib": 1024**_power}


class Duration(float):
    """Seconds. Written as a number, or as text such as "500ms", "30s", "5m", "2h" or "7d"."""

    @classmethod
    def parse(cls, value: object) -> Self:
        return cls(_quantity(value, _SECONDS, 'a duration like "30s"'))


class Size(int):
    """Bytes. Written as a number, or as text such as "64KiB", "500MB" or "2GiB"."""

    @classmethod
    def parse(cls, value: object) -> Self:
        return cls(_quantity(value, _BYTES, 'a size like "500MiB"'))


def _quantity(value: object, units: dict[str, Any], expected: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([a-z]*)", str(value).strip().lower())
    if not match or match[2] not in units or math.isinf(float(match[1])):
        raise ValueError(f"Expected {expected}, got {value!r}")
    return float(float(match[1]) * units[match[2]])


def convert(data: object, type: type[T], subject: str, *, strict: bool = True) -> T:
    """Return `data` as a `type`, or raise `BadRequest` about `subject`.

    With `strict=False`, text is read as the number or boolean that it spells.
    """
    try:
        return msgspec.convert(data, type, strict=strict, dec_hook=_decode_custom)
    except msgspec.ValidationError as error:
        raise BadRequest(_explain(str(error), type, subject)) from None


def _decode_custom(type: Any, value: object) -> object:
    if type in (Duration, Size):
        return type.parse(value)
    raise NotImplementedError


def encode_json(value: object, *, sort_keys: bool = False) -> bytes:
    """Encode as msgspec does, and a `Duration` or a `Size` as its number."""
    order: Literal["deterministic"] | None = "deterministic" if sort_keys else None
    return msgspec.json.encode(value, enc_hook=_encode_custom, order=order)


def _encode_custom(value: object) -> float:
    if isinstance(value, Duration):
        return float(value)
    if isinstance(value, Size):
        return int(value)
    raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")


def encodable(value: T) -> T:
    """Return text or a struct with lone surrogates, as from `os.fsdecode`, written as escapes."""

    def escape(item: Any) -> Any:
        if isinstance(item, str):
            return item.encode(errors="backslashreplace").decode()
        if isinstance(item, dict):
            return {escape(key): escape(each) for key, each in item.items()}
        return [*map(escape, item)] if isinstance(item, list | tuple) else item

    try:
        encode_json(value)
    except UnicodeEncodeError:
        return msgspec.convert(escape(msgspec.to_builtins(value)), type(value))
    return value


def _explain(message: str, type: Any, subject: str) -> str:
    cause, _, path = message.partition(" - at `")
    field = path.rpartition("$")[2].strip(".`").replace("[...]", "")
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        name = unknown[1][:80]
        if field or not hasattr(type, "__struct_encode_fields__"):
            return f"{subject} has an unknown key {name!r}{field and f' in {field}'}."
        hint = suggestion(name, type.__struct_encode_fields__)
        return f"{subject} has an unknown key {name!r}{hint}"
    if missing := re.fullmatch(r"Object missing required field `(.*)`", cause):
        return f"{subject} lacks the key {missing[1]!r}{field and f' in {field}'}."
    cause = (cause[0].lower() + cause[1:]).replace("`", "").replace(" | null", "")[:300]
    return f"{subject} has a bad {field!r}: {cause}." if field else f"{subject} is wrong: {cause}."
