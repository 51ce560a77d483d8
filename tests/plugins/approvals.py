"""A plugin that keeps a job waiting until it is approved. It imports only `remora.api`."""

import asyncio
import collections

from remora.api import JobFailure, Jobs, PolicyKey, Routes, Unavailable, hookimpl

REMORA_API = 1

table = Routes()
APPROVAL = PolicyKey("remora/approval", str, "the name of an approval")


class Decided(collections.defaultdict):
    """An event for each approval that a job waits for."""


@hookimpl
def policy_keys():
    return [APPROVAL]


@hookimpl
def journal_migrations():
    return ["CREATE TABLE approvals (name TEXT PRIMARY KEY, answer TEXT)"]


@hookimpl
def routes():
    return table


@hookimpl
async def lifespan(agent):
    agent.provide(Decided, Decided(asyncio.Event))
    yield


@table.put("/approvals/{name}/{answer}")
async def decide(agent, request):
    name, answer = request.match_info["name"], request.match_info["answer"]
    await agent.journal.write(("REPLACE INTO approvals VALUES (?, ?)", [name, answer]))
    agent.require(Decided)[name].set()


@table.delete("/approvals/jobs/{id}")
async def withdraw(agent, request):
    """Stop a job on any node, or delete it if it has ended."""
    jobs = agent.require(Jobs)
    if not await jobs.stop_any(request.match_info["id"]):
        await jobs.delete_any(request.match_info["id"])


@hookimpl
async def before_queue(agent, job, explain):
    if name := APPROVAL.of(job):
        explain(f"Waiting for the approval {name!r}.")
        sql = "SELECT answer FROM approvals WHERE name = ?"
        while not (rows := agent.journal.read(sql, name)):
            await agent.require(Decided)[name].wait()
        if rows == [("no",)]:
            raise JobFailure(f"The approval {name!r} was refused.")
        if rows == [("unsure",)]:
            raise Unavailable("The approver is away.")
