"""Policies travel as `remora/` metadata keys, because Ray's clients can send nothing else."""

import re
from collections.abc import Mapping
from typing import Any

from remora.api import Agent, BadRequest, Policy, PolicyKey
from remora.api.provisional import suggestion

_PREFIX = "remora/"
_TEN_YEARS = 10 * 365 * 86400


def _integer(name: str, lowest: int, highest: int) -> PolicyKey[int]:
    def parse(text: str) -> int:
        if not (re.fullmatch(r"[+-]?[0-9]{1,12}", text) and lowest <= int(text) <= highest):
            raise ValueError
        return int(text)

    return PolicyKey(name, parse, f"a whole number from {lowest} to {highest}")


def _seconds(name: str, *, zero: bool) -> PolicyKey[float]:
    def parse(text: str) -> float:
        valid = re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text) and float(text) <= _TEN_YEARS
        if not valid or not (zero or float(text)):
            raise ValueError
        return float(text)

    lowest = "from 0" if zero else "above 0"
    return PolicyKey(name, parse, f"a number of seconds {lowest}, up to ten years")


def _boolean(text: str) -> bool:
    return bool(("false", "true").index(text.lower()))


def _placement(text: str) -> str:
    if text.lower() not in ("default", "any"):
        raise ValueError
    return text.lower()


KEYS: Mapping[str, PolicyKey[Any]] = {
    "priority": _integer("remora/priority", -(2**31), 2**31 - 1),
    "active_deadline_seconds": _seconds("remora/active-deadline-seconds", zero=False),
    "backoff_limit": _integer("remora/backoff-limit", 0, 1000),
    "delete_after_seconds": _seconds("remora/delete-after-seconds", zero=True),
    "keep_files": PolicyKey("remora/keep-files", _boolean, "true or false"),
    "placement": PolicyKey("remora/placement", _placement, "any or default"),
    "start_timeout_seconds": _seconds("remora/start-timeout-seconds", zero=True),
}
"""The key of each field of `Policy`."""


def policy_keys_in(metadata: Mapping[str, str] | None) -> dict[str, str]:
    return {key: text for key, text in (metadata or {}).items() if key.lower().startswith(_PREFIX)}


async def parse_policy(agent: Agent, metadata: Mapping[str, str] | None) -> Policy:
    """Check every plugin's keys too. Raises `Unavailable` for one whose plugin has failed."""
    given = policy_keys_in(metadata)
    declared = (
        {each.item.name: each for each in agent.contributions("policy_keys")} if given else {}
    )
    values = {}
    for name, text in given.items():
        if name not in declared:
            raise BadRequest(
                f"The metadata key {name[:80]!r} is unknown{suggestion(name, declared)}"
            )
        values[name] = await declared[name].call(parse_key, declared[name].item, text)
    return Policy(**{field: values[key.name] for field, key in KEYS.items() if key.name in values})


def parse_key(agent: Agent, key: PolicyKey[Any], text: str) -> Any:
    try:
        return key.parse(text.strip())
    except ValueError:
        problem = f"The metadata key {key.name!r} must be {key.expected}, not {text[:40]!r}."
        raise BadRequest(problem) from None
