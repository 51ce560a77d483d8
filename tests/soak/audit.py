"""The checks at the end of a run: true accounts of all jobs, clean logs, and nothing left over."""

import asyncio
import contextlib
import sqlite3

import psutil

from remora.testing import eventually
from soak.batches import Element
from soak.fleet import CPUS
from soak.marks import Limit
from support.processes import processes_with

# The bridge's pipes may have joined an agent's descriptors.
_SPARE_DESCRIPTORS = 4
_HANDED_OVER = """
SELECT uid FROM jobs WHERE NOT live AND NOT json_extract(CAST(record AS TEXT), '$.deleted')
"""


class Audit:
    """Make it before the run, because it counts each agent's descriptors.

    Idle connections between agents take half a minute to close. With `quick`, they do not count.
    """

    def __init__(self, fleet, *, quick):
        self._fleet, self._quick = fleet, quick
        self._descriptors_before = {agent: self._descriptors(agent) for agent in fleet.agents}

    async def findings(self, plans, marks):
        runs, by_id = marks.runs(), {plan.id: plan for plan in plans}
        found = [f"{plan.id}: {fault}" for plan in plans for fault in plan.faults(runs[plan.id])]
        found += [f"{id} ran, and nobody asked for it" for id in runs.keys() - by_id.keys()]
        found += marks.excesses(
            lambda id, node: self._limits(by_id[id], node) if id in by_id else ()
        )
        for name, output in self._fleet.outputs():
            if "Traceback" in output:
                start = output.rfind("\n", 0, output.index("Traceback") - 1) + 1
                found.append(f"{name} logged a traceback:\n{output[start:][:3000]}")
        left = await asyncio.gather(*map(self._leftovers, self._fleet.agents))
        for name, things in zip(self._fleet.by_name, left, strict=True):
            found += [
                f"{name} left behind, {kind}: {what}" for kind, what in things.items() if what
            ]
        # Last, because the elements of a deleted array go in the background, under a hold.
        for name, agent in self._fleet.by_name.items():
            found += [f"{name}: {fault}" for fault in await _list_faults(agent, plans)]
        return found

    def _limits(self, plan, node):
        if plan.cpus:
            yield Limit(f"the number of CPUs of {node}", CPUS, plan.cpus)
        if self._fleet.slots:
            yield Limit(f"the number of slots of {node}", self._fleet.slots)
        if isinstance(plan, Element) and plan.array.limit:
            yield Limit(f"the %N of {plan.array.id}", plan.array.limit)

    def _descriptors(self, agent):
        """Count all but the connections to the store, which come from a pool of a fixed size."""
        ports = {self._fleet.store.port}
        for peer in self._fleet.agents:
            if self._quick and peer is not agent:
                ports |= {c.laddr.port for c in psutil.Process(peer.pid).net_connections()}
        process = psutil.Process(agent.pid)
        pooled = [c for c in process.net_connections() if c.raddr and c.raddr.port in ports]
        return process.num_fds() - len(pooled)

    async def _leftovers(self, agent):
        state, left = agent.state_dir, {}
        allowed = self._descriptors_before[agent] + _SPARE_DESCRIPTORS

        async def nothing_is_left():
            snapshot = await agent.get("/remora/v1/snapshot?sections=packages,placement_groups")
            with contextlib.closing(sqlite3.connect(state / "journal.sqlite")) as journal:
                holds = journal.execute("SELECT * FROM holds").fetchall()
                kept = {uid for (uid,) in journal.execute("SELECT uid FROM jobs WHERE live")}
                ids = dict(journal.execute("SELECT uid, id FROM jobs"))
                # A follower makes an empty log, which the release leaves, as may a kill.
                moved = {uid for (uid,) in journal.execute(_HANDED_OVER)}
            ours = processes_with("HOME", str(agent.directory))
            left.update(
                processes=[p.cmdline() for p in ours if "REMORA_TREE" in p.info["environ"]],
                holds=holds,
                files=[*state.glob("trees/[!.]*")],
                directories=[each for each in state.glob("work/*") if each.name not in kept],
                logs={
                    ids.get(log.stem, log.name): log.read_bytes()[-200:]
                    for log in state.glob("logs/*")
                    if log.stem not in kept and (log.stem not in moved or log.stat().st_size)
                },
                # Or a section that could not be read would pass for an empty one.
                unknown=snapshot["missing"],
                packages=snapshot["packages"],
                reservations=[
                    g for g in snapshot["placement_groups"] or () if g["state"] != "REMOVED"
                ],
                descriptors=max(self._descriptors(agent) - allowed, 0),
            )
            if agent in self._fleet.new:
                queue = await agent.get("/remora/v1/node/queue")
                left["queue"] = queue["running"] + queue["waiting"]
            return not any(left.values())

        with contextlib.suppress(AssertionError):
            await eventually(nothing_is_left, 90)
        assert left, "the agent does not answer"
        return left


async def _list_faults(agent, plans):
    """Every agent lists each job once, with the status that its user saw, until it is deleted."""
    listed = {}
    for job in await agent.get("/api/jobs/"):
        listed.setdefault(job["submission_id"], []).append(job["status"])
    return [
        f"{plan.id} is listed as {listed.get(plan.id, [])}, not as {plan.true_listing}"
        for plan in plans
        if not plan.is_listed_truly(listed.get(plan.id, []))
    ]
