"""Starting work at set times, and adding kinds of work other than a job."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Protocol

import msgspec

from remora.api.journal import Hold, Statement
from remora.model.jobs import JobOutcome


class ScheduleSpec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """When a schedule fires. The fields mean what they do in Kubernetes' CronJob."""

    name: str
    cron: str
    timezone: str = "UTC"
    overlap: Literal["allow", "forbid", "replace"] = "allow"
    starting_deadline_seconds: Annotated[float, msgspec.Meta(ge=1, le=1e9)] | None = None
    """How late a run may start. Without it, until the next time comes."""
    paused: bool = False


class Workload(Protocol):
    """A kind of work that schedules can start. Its `template` is any JSON value."""

    async def check(self, template: Any, owner: str) -> Sequence[Hold]:
        """Raise `BadRequest` for a template that cannot run. Return `owner`'s holds on its code."""

    def describe(self, template: Any) -> str:
        """Return one line for lists, such as the command."""

    def redact(self, template: Any) -> Any:
        """Return the template without its secrets."""

    async def start(
        self, template: Any, name: str, along_with: Callable[[str], Sequence[Statement]]
    ) -> None:
        """Store a run under `name`, in one transaction with `along_with(handle)`.

        The handle is any text by which `wait` and `stop` know that very run. After `Unavailable`
        this is called again, and after any other `RemoraError` the time counts as skipped.
        """

    async def wait(self, handle: str) -> JobOutcome:
        """Return how a run has ended. Raise `NotFound` if it is gone and that is not known."""

    async def stop(self, handle: str) -> None:
        """Start to end a run. Safe to repeat, and for a run that has ended or is gone."""


class Schedules(Protocol):
    def register(self, kind: str, workload: Workload) -> None:
        """Add a kind of work. Call it in `recover`; until then its schedules wait."""

    async def apply(
        self, spec: ScheduleSpec, kind: str, template: Any, *, dry_run: bool = False
    ) -> Literal["created", "configured", "unchanged"]:
        """Add a schedule to this agent, or change the one of that name and kind.

        Raises `BadRequest`, or `Conflict` if the name is another agent's or another kind's.
        """
