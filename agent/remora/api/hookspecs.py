"""Every hook that a plugin can implement.

Plugins are called in load order: the built-ins by name, then the others by name. pluggy's
`tryfirst` and `trylast` move an implementation. It may leave out arguments that it does not need.

Plain functions are declarations: each is called once, at load, and an error fails the plugin.
Async hooks have a time limit (`hook_timeout`, or their own `time_limit`), and a crash or an
overrun is shown as the plugin's last error.
"""

# pluggy never calls a specification, so none has a body.
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

import pluggy

from remora.discovery import API_VERSION as API_VERSION

if TYPE_CHECKING:
    from pathlib import Path

    import click
    import prometheus_client

    from remora.api.agent import Agent
    from remora.api.journal import Hold
    from remora.api.policies import PolicyKey
    from remora.api.routes import Route
    from remora.api.runtime_env import RuntimeEnvField, UriScheme
    from remora.api.settings import Settings
    from remora.api.snapshot import Metric, Section
    from remora.api.stores import Store
    from remora.model.jobs import Attempt, Job, JobEvent, JobPatch, Launch

hookspec = pluggy.HookspecMarker("remora")
hookimpl = pluggy.HookimplMarker("remora")


@hookspec
def settings_type() -> type[Settings]:
    """Return the type of this plugin's configuration section. A bad value ends the agent."""


@hookspec
def journal_migrations() -> Sequence[str]:
    """Return the SQL scripts that build this plugin's tables, oldest first.

    Each runs once, in a transaction. Only ever append to the list. If the journal has seen
    more scripts than this, it is from a newer release and the agent refuses to start.
    """


@hookspec
def routes() -> Iterable[Route]:
    """Return HTTP routes. A route that an earlier plugin has taken fails this plugin."""


@hookspec
def cli_commands() -> Iterable[click.Command]:
    """Return subcommands of `remora`. This is called in the CLI's process, with no agent."""


@hookspec
def locate_agent(address: str, token: str | None) -> str | None:
    """Return the HOST:PORT of an agent, for a client whose HOST:PORT does not speak HTTP.

    This is called in the client's process, with no agent, and the first answer is used. Return
    None, or raise `Unavailable`, if the address is not this plugin's.
    """


@hookspec
def policy_keys() -> Iterable[PolicyKey[Any]]:
    """Return `remora/` metadata keys. A key that an earlier plugin has taken fails this plugin."""


@hookspec
def runtime_env_fields() -> Iterable[RuntimeEnvField]:
    """Return the runtime_env fields that this plugin sets up."""


@hookspec
def uri_schemes() -> Iterable[UriScheme]:
    """Return the URI schemes that this plugin can fetch packages from."""


@hookspec
def snapshot_sections() -> Iterable[Section]:
    """Return sections of the snapshot. One that fails or is slow is named there as missing."""


@hookspec
def open_store(agent: Agent, address: str | None) -> AbstractAsyncContextManager[Store] | None:
    """Return the cluster store for `--gcs-address`, or None if the address is not this plugin's.

    The first answer is used, before any `lifespan`. Entering it must not wait for the store,
    which may not be up yet. An error ends the agent.
    """


@hookspec
def lifespan(agent: Agent) -> AsyncIterator[None]:
    """Set up, `yield` once, and tear down. Write it as an async generator.

    All plugins set up at the same time, so do not use another's service here. An error or a
    timeout fails this plugin alone. Teardown runs in reverse load order, after requests and
    tasks have ended, and carries on past errors.
    """


@hookspec
async def recover(agent: Agent) -> None:
    """Pick up the work that the last run left, after every `lifespan` and before any request.

    All plugins recover at the same time. An error or a timeout fails this plugin alone.
    """


@hookspec
async def annotate_job(agent: Agent, job: Job) -> object:
    """Return a small JSON value to keep in `job.annotations`, under this plugin's name, or None.

    Runs once, at submission and before `accept_job`. The value goes with the job to other agents
    and to an array's elements, and every reader sees it. An error or a timeout refuses this job.
    """


@hookspec
async def accept_job(agent: Agent, job: Job) -> Sequence[Hold] | None:
    """Look at a job before it is stored. Raise `BadRequest` to refuse it.

    Holds that are returned are recorded in one transaction with the job. This also runs on an
    agent that a job is handed over to. An error or a timeout refuses this job and no other.
    """


@hookspec
async def before_queue(agent: Agent, job: Job, explain: Callable[[str], None]) -> None:
    """Keep a stored job out of the queue until this returns. `explain` sets the job's message.

    Runs one plugin at a time, before the first attempt, with no time limit, and may run again
    after an agent restart. It is cancelled at a stop and at the job's deadline. After
    `Unavailable` it runs again; any other error fails this job, which is then not retried. An
    array passes it before any element is made, and then each element does.
    """


@hookspec
async def prepare_job(agent: Agent, job: Job, launch: Launch) -> JobPatch | None:
    """Change how a job starts; return None to leave it alone.

    Runs one plugin at a time, for each attempt, and may run again after an agent restart. It is
    cancelled if the job is stopped. An error or a timeout fails this job and no other.
    """


@hookspec
async def after_attempt(agent: Agent, job: Job, attempt: Attempt, directory: Path) -> None:
    """Work on what an attempt has left in `directory`, once all of its processes have ended.

    Runs one plugin at a time, for each attempt whose entrypoint started, and may run again after
    an agent restart. Until then the job stays RUNNING, and `job` is the record as it is about to
    be: final, or PENDING for a retry. An error or a timeout only adds to the job's message.
    """


@hookspec
async def job_changed(agent: Agent, event: JobEvent) -> None:
    """Hear that one of this agent's jobs has a new status, or was deleted.

    Each plugin gets the events in order and at its own pace, so it delays no job and no other
    plugin. It gets each at least once, across restarts. An error loses that one event.
    """


@hookspec
async def release_hold(agent: Agent, hold: Hold) -> None:
    """Give back what one of this plugin's holds stands for. It may never have been taken.

    After an error or a timeout this is called again, across restarts, until it returns.
    """


@hookspec
async def node_report(agent: Agent) -> object:
    """Return a small value for this node's heartbeat. After an error it is left out."""


@hookspec
async def metrics(agent: Agent) -> Iterable[Metric | prometheus_client.Metric]:
    """Return this node's samples for `/metrics`, or what a prometheus-client registry collects.

    All plugins are asked at the same time, at each scrape. After an error, or with a name that
    is malformed or that an earlier plugin has taken, this plugin's metrics are left out.
    """
