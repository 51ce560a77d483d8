"""Gathering a job's stacks from the agents of its nodes."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Sequence

from remora.api import Agent, Cluster, RemoraError
from remora.api.provisional import Inspector, JobProcess, JobStacks, ProcessStack, on_first_use
from remora_plugins.profiling.py_spy import PySpy
from remora_plugins.profiling.routes import MOST_PROCESSES, Dumps

_NODE_SECONDS = 20


async def stacks_of_job(agent: Agent, id: str, *, redacted: bool) -> JobStacks:
    found = await agent.require(Inspector).inspect(id, only_processes=True)
    found = found.redacted() if redacted else found
    processes = [process for process in found.processes if process.python]
    missing = list(found.missing)
    if len(processes) > MOST_PROCESSES:
        missing.append(f"Only {MOST_PROCESSES} of {len(processes)} processes are shown.")
    elif not processes:
        where = " in what could be read" * bool(missing)
        missing.append(f"The job is {found.status}, and no Python process of it was found{where}.")
    by_agent: dict[str, list[JobProcess]] = defaultdict(list)
    for process in processes[:MOST_PROCESSES]:
        by_agent[process.agent_id].append(process)
    nodes = await asyncio.gather(*(_of_node(agent, *each) for each in by_agent.items()))
    return JobStacks(stacks=[stack for node in nodes for stack in node], missing=missing)


async def dump_here(agent: Agent, pids: Sequence[int]) -> Dumps:
    dumps: Dumps = dict.fromkeys(pids, f"The node's time limit of {_NODE_SECONDS} s has passed.")

    async def dump(pid: int) -> None:
        try:
            dumps[pid] = await on_first_use(agent, PySpy).threads(pid)
        except RemoraError as error:
            dumps[pid] = str(error)

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_NODE_SECONDS):
            await asyncio.gather(*map(dump, dumps))
    return dumps


async def _of_node(agent: Agent, agent_id: str, processes: list[JobProcess]) -> list[ProcessStack]:
    pids = [process.pid for process in processes]
    try:
        here = agent_id == agent.id
        dumps = await (dump_here(agent, pids) if here else _dump_there(agent, agent_id, pids))
    except RemoraError as error:
        dumps = dict.fromkeys(pids, f"On the node {processes[0].node!r}: {error}")
    return [
        ProcessStack(process=process, error=dump)
        if isinstance(dump := dumps[process.pid], str)
        else ProcessStack(process=process, threads=dump)
        for process in processes
    ]


async def _dump_there(agent: Agent, agent_id: str, pids: list[int]) -> Dumps:
    cluster = agent.require(Cluster)
    dumps: Dumps = await cluster.get(
        await cluster.node(agent_id),
        "/remora/v1/node/stacks",
        {"pid": pids},
        Dumps,
        wait=_NODE_SECONDS + 1,
    )
    return dumps
