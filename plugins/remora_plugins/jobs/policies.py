"""Policies travel as `remora/` metadata keys, because Ray's clients can send nothing else."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from remora.api import BadRequest, Policy
from remora.api.provisional import suggestion

_PREFIX = "remora/"
_TEN_YEARS = 10 * 365 * 86400


def _integer(lowest: int, highest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (re.fullmatch(r"[+-]?[0-9]{1,12}", text) and lowest <= int(text) <= highest):
            raise ValueError(f"a whole number from {lowest} to {highest}")
        return int(text)

    return parse


def _seconds(*, zero: bool) -> Callable[[str], float]:
    def parse(text: str) -> float:
        valid = re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text) and float(text) <= _TEN_YEARS
        if not valid or not (zero or float(text)):
            raise ValueError(
                f"a number of seconds {'from' if zero else 'above'} 0, up to ten years"
            )
        return float(text)

    return parse


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("true or false")
    return text.lower() == "true"


_PARSERS: Mapping[str, Callable[[str], Any]] = {
    "remora/priority": _integer(-(2**31), 2**31 - 1),
    "remora/active-deadline-seconds": _seconds(zero=False),
    "remora/backoff-limit": _integer(0, 1000),
    "remora/delete-after-seconds": _seconds(zero=True),
    "remora/keep-files": _boolean,
}


def parse_policy(metadata: Mapping[str, str]) -> Policy:
    fields = {}
    for key, text in metadata.items():
        if not key.lower().startswith(_PREFIX):
            continue
        if key not in _PARSERS:
            raise BadRequest(f"The metadata key {key[:80]!r} is unknown{suggestion(key, _PARSERS)}")
        try:
            fields[key.removeprefix(_PREFIX).replace("-", "_")] = _PARSERS[key](text.strip())
        except ValueError as expected:
            raise BadRequest(
                f"The metadata key {key!r} must be {expected}, not {text[:40]!r}."
            ) from None
    return Policy(**fields)
