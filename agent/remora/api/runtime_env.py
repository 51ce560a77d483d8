"""Extending runtime environments: fields, URI schemes, and the packages that they bring.

A callback gets its own plugin's `agent` first. `accept` runs at submit, within the time limit of
a hook: it raises `BadRequest` to refuse the job, and may return holds owned by `job.uid`. The
others run within the job's setup timeout, and raise `JobFailure` to fail it.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from remora.model.marks import provisional

if TYPE_CHECKING:
    from remora.api.agent import Agent
    from remora.api.journal import Hold
    from remora.model.jobs import Job


@dataclass(frozen=True)
class RuntimeEnvField:
    """A key of `runtime_env`. Of two with one name, the later plugin's is used.

    The value is checked against `type`, and reaches the callbacks as that. Null counts as absent.
    Fields are set up by rising `order`; the built-in ones are all below 100.
    """

    name: str
    type: Any = Any
    accept: Callable[[Agent, Any, Job], Awaitable[Sequence[Hold] | None]] | None = None
    set_up: Callable[[Agent, Any, Setup], Awaitable[None]] | None = None
    order: int = 100


@dataclass(frozen=True)
class UriScheme:
    """Where packages can come from. Of two with one name, the later plugin's is used.

    If `fetch` raises `Unavailable`, it is tried again.
    """

    name: str
    fetch: Callable[[Agent, Download], Awaitable[Fetched]]
    accept: Callable[[Agent, str, Job], Awaitable[Sequence[Hold] | None]] | None = None
    strip_top_directory: bool = True
    """Whether an archive that holds one directory and nothing else stands for that directory."""


@dataclass(frozen=True)
class Download:
    """A request to write the archive at `uri` to `target`, unless it is still at `version`."""

    uri: str
    target: Path
    version: str | None
    """What the fetch of the cached copy returned; None if there is no copy."""
    max_bytes: int
    setup: Setup


class Fetched(msgspec.Struct, frozen=True, kw_only=True):
    """The end of a `Download`. With no `target` written and no `path`, the cached copy is used."""

    version: str = ""
    """Any text that changes with the content, such as an ETag."""
    path: Path | None = None
    """In place of `target`: an archive or a directory on this node, to be used where it is."""
    digest: str | None = None
    """The SHA-256 of the archive at `path`, if it is known."""


class Package(msgspec.Struct, frozen=True, kw_only=True):
    """Files on this node, which other jobs use too: copy them before writing to them."""

    uri: str
    directory: Path
    digest: str | None = None
    """Changes with the content. None for a directory that is used in place."""


class Step(Protocol):
    """A piece of setting up. Its processes end when it is cancelled, and when the agent dies."""

    @property
    def directory(self) -> Path: ...

    def say(self, text: str) -> None:
        """Add lines to the log of each job that waits for this, without URLs' credentials."""

    async def run(
        self,
        what: str,
        *argv: str | Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        quiet: bool = False,
    ) -> str:
        """Run a command, `say` its output unless `quiet`, and return the end of that.

        If it fails, the `JobFailure` reads "`what` failed" and has the command's last lines.
        """


class Setup(Step, Protocol):
    """A runtime environment while its fields are set up. They change it in place."""

    directory: Path
    """Where the entrypoint will run."""
    env: dict[str, str]
    for_workers: dict[str, Any]
    """The runtime_env that Ray's workers will get: at first the job's own."""
    working_dir: Package | None

    @property
    @provisional
    def resumed(self) -> bool:
        """Whether an earlier attempt has left files in `directory`."""

    @property
    def job(self) -> Job | None:
        """None when a field that was delegated is set up for a worker."""

    @property
    def ray_address(self) -> str | None:
        """With None, any workers are the job's own children and inherit what it has."""

    async def cached(self, key: str, label: str, build: Callable[[Step], Awaitable[None]]) -> Path:
        """Return the directory that `build` fills, once for all who ask for `key`.

        It is never moved, and stays while this job or worker runs. `label` is shown in lists.
        """

    async def unpack(self, uri: str) -> Package:
        """Fetch and unpack a package of any scheme, or find it in the cache."""

    async def share(self, package: Package) -> str:
        """Return a URI from which the workers of a minimal Ray get the same files."""

    def delegate(self, field: str, value: Any) -> None:
        """Have each node's agent set up a field too, and give its workers the `env` that results.

        Such workers start as the `python` on that `env`'s PATH.
        """


class StoredPackage(msgspec.Struct, frozen=True, kw_only=True):
    """An upload in the cluster store."""

    uri: str
    size_bytes: int | None
    """Null unless this agent has a copy."""
    jobs: list[str]
    """The submission ids of this agent's unfinished jobs that hold it."""


class Packages(Protocol):
    """Keeps the packages of runtime environments."""

    async def stored(self) -> list[StoredPackage]:
        """Return every package in the cluster store, by name."""

    async def accept(self, uri: str, job: Job, field: str) -> Sequence[Hold]:
        """For a field's `accept`: check a URI, and return the holds that keep its package."""

    async def restore(self, uri: str, job: Job) -> str:
        """Return a URI that a new job can have for what was at `uri` when `job` was accepted.

        An upload is put back into the store from this node's copy. Raises `NotFound` without one.
        """
