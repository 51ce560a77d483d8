"""Starting a job after others have ended, with their files. It uses only the lasting API."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any

from remora.api import Agent, Hold, Job, JobPatch, Launch, PolicyKey, hookimpl, only_for, time_limit
from remora_plugins.dependencies import waiting
from remora_plugins.dependencies.inputs import Inputs
from remora_plugins.dependencies.keys import AFTER, AFTER_ANY, AFTER_FILES
from remora_plugins.dependencies.predecessors import Predecessors

REMORA_API = 1

for_dependents = only_for(AFTER, AFTER_ANY)


@hookimpl
def policy_keys() -> Iterable[PolicyKey[Any]]:
    return [AFTER, AFTER_ANY, AFTER_FILES]


@hookimpl
def journal_migrations() -> Sequence[str]:
    return waiting.MIGRATIONS


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    agent.provide(Inputs, Inputs(agent))
    yield


@hookimpl
@for_dependents
@time_limit(None)  # Each lookup has its own.
async def annotate_job(agent: Agent, job: Job) -> Predecessors:
    return await Predecessors.look_up(agent, job)


@hookimpl
@for_dependents
def accept_job(agent: Agent, job: Job) -> Sequence[Hold]:
    return [Hold(agent.plugin, job.uid, "submission", Predecessors.of(agent, job).submission)]


@hookimpl
@for_dependents
async def before_queue(agent: Agent, job: Job, explain: Callable[[str], None]) -> None:
    await waiting.wait_for(agent, Predecessors.of(agent, job), explain)


@hookimpl
@for_dependents
@time_limit(None)
async def prepare_job(agent: Agent, job: Job, launch: Launch) -> JobPatch:
    predecessors = Predecessors.of(agent, job)
    env = {"REMORA_AFTER_IDS": ",".join(each.job.id for each in predecessors.jobs)}
    if AFTER_FILES.of(job) is not False:
        env["REMORA_AFTER_DIR"] = str(await agent.require(Inputs).gather(predecessors, launch.log))
    return JobPatch(env=env)


@hookimpl
@time_limit(None)
async def release_hold(agent: Agent, hold: Hold) -> None:
    """An array's elements share what is kept for their submission, so the last one removes it."""
    if await agent.require(Inputs).remove_unless_held(hold.key):
        await waiting.forget_outcomes(agent, hold.key)
