"""Process trees that outlive the agent, and never outlive their first process."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol

import msgspec

from remora.model.jobs import Usage
from remora.model.marks import provisional


class TreeSpec(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    """Unique on this agent and usable as a file name. A name starts at most once."""
    argv: Sequence[str]
    """The command. Its first item is an absolute path."""
    env: Mapping[str, str]
    directory: Path
    log: Path
    """Both outputs are appended to this file."""
    stop_signal: int = 15
    grace_seconds: float = 3.0
    deadline: float | None = None
    """The tree is ended at this many seconds since the epoch."""
    log_limit: int | None = None
    """Only about this many of the log's newest bytes stay on disk."""


class TreeExit(msgspec.Struct, frozen=True, kw_only=True):
    cause: Literal["exited", "stopped", "deadline", "not_started", "shim_lost", "rebooted"]
    time: int
    """Milliseconds since the epoch."""
    code: int | None = None
    """The first process's exit code; negative for a signal."""
    detail: str = ""
    usage: Usage = Usage()
    lost_log_bytes: int = 0


class Tree(Protocol):
    @property
    def start_time(self) -> int:
        """Milliseconds since the epoch."""

    @property
    def running(self) -> bool: ...

    @property
    @provisional
    def root(self) -> int | None:
        """The id of the process that all of the tree's are below, while it runs."""

    def stop(self) -> None:
        """Signal every process, and kill what is left after the grace period. Safe to repeat."""

    async def wait(self) -> TreeExit:
        """Return once no process is left and the log is whole."""

    def usage(self) -> Usage:
        """Measure the running processes."""


class Trees(Protocol):
    async def start(self, spec: TreeSpec) -> Tree:
        """Start a tree, or return the one that has this name. Record a hold first.

        A power cut can take the record of a tree that has just started, but not that hold.
        """

    def find(self, name: str) -> Tree | None:
        """Return the tree, running or ended, that this agent or an earlier one started."""

    @provisional
    def roots(self) -> set[int]:
        """Return the `root` of each tree that runs. This blocks."""

    async def remove(self, name: str) -> None:
        """End the tree if it exists, and forget it."""
