"""Job transitions on every node, as one stream of server-sent events that can be resumed."""

from collections.abc import AsyncIterator, Iterable, Sequence

from remora.api import Agent, Route, Settings, hookimpl
from remora_plugins.events import feed, history, stream
from remora_plugins.events.relay import Relay

REMORA_API = 1


@hookimpl
def settings_type() -> type[Settings]:
    return history.EventSettings


@hookimpl
def journal_migrations() -> Sequence[str]:
    return history.MIGRATIONS


@hookimpl
def routes() -> Iterable[Route]:
    return [*stream.table, *feed.table]


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    agent.provide(Relay, Relay(agent))
    yield
