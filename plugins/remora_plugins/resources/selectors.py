"""Ray's label selectors: `a`, `!a`, `in(a,b)` and `!in(a,b)`, over Kubernetes' label syntax."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from remora.api import BadRequest

_WORD = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_CONDITION = re.compile(rf"(?P<not>!?)(?:in\((?P<many>{_WORD}(?:, ?{_WORD})*)\)|(?P<one>{_WORD}))|")
_LONGEST_PREFIX = 253


class Condition(NamedTuple):
    values: frozenset[str]
    negated: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _CONDITION.fullmatch(text)
        if match is None:
            raise ValueError(text)
        values = (match["many"] or match["one"] or "").split(",")
        return cls(frozenset(value.strip() for value in values), bool(match["not"]))

    def __str__(self) -> str:
        return f"{'!' if self.negated else ''}in({','.join(sorted(self.values))})"

    def accepts(self, value: str | None) -> bool:
        return (value in self.values) != self.negated


def check_selector(selector: Mapping[str, str]) -> None:
    for key, condition in selector.items():
        if not _is_key(key):
            raise BadRequest(
                f"The entrypoint_label_selector has the key {key[:80]!r}, which is not a label's "
                "name, such as 'zone' or 'ray.io/accelerator-type'."
            )
        if not _CONDITION.fullmatch(condition):
            raise BadRequest(
                f"The entrypoint_label_selector has {condition[:80]!r} for {key!r}; "
                "write a, !a, in(a,b) or !in(a,b)."
            )


def matches(selector: Mapping[str, str], labels: Mapping[str, str]) -> bool:
    return all(Condition.parse(text).accepts(labels.get(key)) for key, text in selector.items())


def _is_key(key: str) -> bool:
    prefix, slash, name = key.rpartition("/")
    words = [*prefix.split("."), name] if slash else [name]
    return len(prefix) <= _LONGEST_PREFIX and all(re.fullmatch(_WORD, word) for word in words)
