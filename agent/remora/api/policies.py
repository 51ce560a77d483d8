"""Adding `remora/` keys to the metadata that a job may carry."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from remora.model.jobs import Job

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class PolicyKey(Generic[T]):
    """A submission is refused if `parse` raises ValueError for its value."""

    name: str
    parse: Callable[[str], T]
    expected: str
    """Completes "The key must be", as in "a whole number"."""

    def __post_init__(self) -> None:
        if not self.name.startswith("remora/"):
            raise ValueError(f"the policy key {self.name!r} does not start with 'remora/'")

    def of(self, job: Job) -> T | None:
        """Return the job's value, parsed, or None if it does not have this key."""
        text = (job.metadata or {}).get(self.name)
        return None if text is None else self.parse(text.strip())


def only_for(*keys: PolicyKey[Any]) -> Callable[[F], F]:
    """Call a hook that takes a `job` only for jobs with one of these keys. Others pay nothing."""

    def mark(function: F) -> F:
        vars(function)["remora_only_for"] = frozenset(key.name for key in keys)
        return function

    return mark
