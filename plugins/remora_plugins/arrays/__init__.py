"""Job arrays: one submission that stands for many jobs, which are made as they are needed."""

from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

from remora.api import Agent, Hold, PolicyKey, Settings, hookimpl, time_limit
from remora.api.provisional import ARRAY_KEY, Arrays
from remora_plugins.arrays import table
from remora_plugins.arrays.service import ArrayService
from remora_plugins.arrays.settings import ArraySettings
from remora_plugins.arrays.spec import COUNT, parse_spec

REMORA_API = 1


@hookimpl
def settings_type() -> type[Settings]:
    return ArraySettings


@hookimpl
def journal_migrations() -> Sequence[str]:
    return table.MIGRATIONS


@hookimpl
def policy_keys() -> Iterable[PolicyKey[Any]]:
    return [PolicyKey(ARRAY_KEY, parse_spec, "indices such as 0-99%4"), COUNT]


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    arrays = ArrayService(agent)
    service: Arrays = arrays
    agent.provide(Arrays, service)
    agent.provide(ArrayService, arrays)
    yield


@hookimpl
@time_limit(None)
async def release_hold(agent: Agent, hold: Hold) -> None:
    uid, _, id = hold.key.partition(" ")
    await agent.require(ArrayService).delete_elements(uid, id)
