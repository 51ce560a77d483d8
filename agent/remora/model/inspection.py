"""What a job is doing, and what it waits for. Times are milliseconds since the epoch."""

from typing import Self

import msgspec
from msgspec.structs import replace

from remora.model.jobs import JobStatus


class JobProcess(msgspec.Struct, frozen=True, kw_only=True):
    node: str
    agent_id: str
    pid: int
    parent: int
    role: str
    """One of entrypoint, driver, worker, starting (a worker that Ray still awaits) and child."""
    name: str
    command: str
    state: str
    cpu_percent: float
    """Of one core, over the last half second."""
    cpu_seconds: float
    memory_bytes: int
    start_time: int
    python: bool
    imports_ray: bool

    def redacted(self) -> Self:
        """Return it without its arguments, in which the shell may have expanded a secret."""
        return replace(self, command=self.command.partition(" ")[0])


class TaskCounts(msgspec.Struct, frozen=True, kw_only=True):
    name: str | None
    """Null for the tasks of a large job that were counted, and not read."""
    states: dict[str, int]


class RunningTask(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    name: str
    since: int | None
    node: str | None
    pid: int | None


class Waiting(msgspec.Struct, frozen=True, kw_only=True):
    """Tasks, actors or placement groups of one name that wait for the same thing."""

    type: str
    name: str
    count: int
    since: int | None
    kind: str
    reason: str
    """Completes "waits for"."""


class TaskFailure(msgspec.Struct, frozen=True, kw_only=True):
    """The attempts of one name that failed with the same error. `time` is that of the last."""

    name: str
    count: int
    time: int | None
    error: str
    message: str


class ActorCounts(msgspec.Struct, frozen=True, kw_only=True):
    """The actors of one class and state, of which each has these `resources`."""

    name: str
    state: str
    count: int
    restarts: int
    resources: dict[str, float]
    death_cause: str | None


class ObjectStoreUse(msgspec.Struct, frozen=True, kw_only=True):
    """One node's store. `job_bytes` is what this job's processes there refer to, spilled or not."""

    node: str
    job_objects: int | None
    job_bytes: int | None
    used_bytes: int
    size_bytes: int
    spilled_bytes: int


class Inspection(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    time: int
    status: JobStatus
    message: str | None
    entrypoint: str
    node: str | None
    start_time: int | None
    end_time: int | None
    last_output_time: int | None = None
    last_progress_time: int | None = None
    """When a task last started or finished."""
    drivers: list[str] = []
    processes: list[JobProcess] = []
    tasks: list[TaskCounts] = []
    running: list[RunningTask] = []
    waiting: list[Waiting] = []
    failures: list[TaskFailure] = []
    actors: list[ActorCounts] = []
    object_stores: list[ObjectStoreUse] = []
    missing: list[str] = []
    """A sentence for each source that did not answer, and for each list that was cut."""
    cause: str | None = None
    """The kind of the likely cause. Null if the facts show none."""
    conclusion: str = ""
    """The likely cause in one sentence, or else what to try."""

    def redacted(self) -> Self:
        """Return it without the text that may quote the job's `env_vars`."""
        return replace(
            self,
            processes=[process.redacted() for process in self.processes],
            failures=[replace(failure, message="") for failure in self.failures],
            actors=[replace(actors, death_cause=None) for actors in self.actors],
        )


class ThreadStack(msgspec.Struct, frozen=True, kw_only=True):
    id: int
    name: str | None
    state: str
    frames: list[str]
    """Each is "function (file:line)", the innermost first."""


class ProcessStack(msgspec.Struct, frozen=True, kw_only=True):
    process: JobProcess
    threads: list[ThreadStack] = []
    error: str | None = None


class JobStacks(msgspec.Struct, frozen=True, kw_only=True):
    stacks: list[ProcessStack]
    missing: list[str] = []
