"""Drives users and faults against one agent, and then checks what is left."""

import asyncio
import contextlib
import json
import random
import signal
import sqlite3
from collections import Counter

import psutil

from remora.testing import eventually
from soak.plans import Plan
from soak.users import Users
from support.processes import processes_with

CONFIG = """
[runtime_env]
reference_expiry = "4s"
[jobs]
stop_grace = "1s"
"""
USERS = 6


class Soak:
    """The seed fixes each job and what is done to it. The interleaving is the machine's."""

    def __init__(self, agent, store, directory, *, seed, jobs, kills):
        self.agent, self.store, self.seed, self.kills = agent, store, seed, kills
        self.users = Users(agent, directory)
        chance = random.Random(seed)
        self.plans = [Plan.draw(number, chance, reserving=0.05) for number in range(jobs)]
        self.done = Counter()

    async def run(self):
        """Return the faults that were found, and leave the counts of what was done in `done`."""
        await self.agent.run("true")
        descriptors = self._descriptors()
        remaining = iter(self.plans)
        async with asyncio.TaskGroup() as self._later:
            await asyncio.gather(
                self._cause_faults(), *(self._use(remaining) for _ in range(USERS))
            )
            self.users.finale.touch()
        for plan in self.plans:
            if not plan.deleted:
                await self.users.read_ending(plan)
        self._keep_tracebacks()
        return [*await self._untruths(), *await self._leftovers(descriptors)]

    async def _use(self, plans):
        for plan in plans:
            # Users keep pace with the kills, so that those are spread over the whole run.
            due = self.done["submits"] * self.kills // len(self.plans) - 1
            await eventually(lambda due=due: self.done["agent kills"] >= due, 600)
            chance = random.Random(f"{self.seed} {plan.id}")
            if chance.random() < 0.1:
                await self.users.hang_up(plan, chance)
                self.done["dropped requests"] += 1
            await self.users.submit(plan)
            self.done["submits"] += 1
            self._later.create_task(self._accompany(plan, chance))

    async def _accompany(self, plan, chance):
        async def after(seconds, name, step):
            await asyncio.sleep(seconds)
            await step(plan)
            self.done[name] += 1

        steps = [
            (0.2, "follows", self.users.follow_text),
            (0.1, "follows", self.users.follow_bytes),
            (0.9 if plan.endless else 0.1, "stops", self.users.stop),
            (0.3 if plan.endless else 0.03, "tries at a shim", self._kill_shim),
        ]
        chosen = [
            (chance.choice([0, 0.005, 0.05, 1]), *step)
            for odds, *step in steps
            if chance.random() < odds
        ]
        await asyncio.gather(*(after(*step) for step in chosen))
        if chance.random() < 0.2 and (plan.stop_sent or not plan.endless):
            await after(0, "deletes", self.users.delete)

    async def _kill_shim(self, plan):
        uid = (await self.users.answer("GET", f"/remora/v1/jobs/{plan.id}")).json()["uid"]
        with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
            start = (self.agent.state_dir / "trees" / f"{uid}-1").read_text().splitlines()[0]
            shim = psutil.Process(json.loads(start)["pid"])
            if shim.name() == "remora-shim":
                plan.shim_killed = True
                shim.kill()
                self.done["shim kills"] += 1

    async def _cause_faults(self):
        chance = random.Random(f"{self.seed} faults")
        for kill in range(self.kills):
            due = (kill + chance.random()) * len(self.plans) / (self.kills + 1)
            await eventually(lambda due=due: self.done["submits"] >= due, 600)
            frozen = kill % 8 == 2
            if frozen:
                self.store.freeze()
                self.done["store freezes"] += 1
                await asyncio.sleep(chance.uniform(0.5, 3))
            if chance.random() < 0.1:
                await self.agent.kill(signal.SIGTERM)
                self.done["clean restarts"] += 1
                await self._start_again()
            await asyncio.sleep(chance.random() / 20)
            await self.agent.kill()
            await self._start_again()
            self.done["agent kills"] += 1
            if frozen:
                self.store.thaw()

    async def _start_again(self):
        self._keep_tracebacks()
        await self.agent.start()

    def _keep_tracebacks(self):
        if "Traceback" in self.agent.output:
            print(self.agent.output)
            self.done["tracebacks"] += 1

    def _descriptors(self):
        """Count all but the connections to the store, which come from a pool of a fixed size."""
        process = psutil.Process(self.agent.pid)
        pooled = [
            c for c in process.net_connections() if c.raddr and c.raddr.port == self.store.port
        ]
        return process.num_fds() - len(pooled)

    async def _untruths(self):
        runs = Counter(self.users.ran.read_text().split())
        listed = {job["submission_id"] for job in await self.agent.get("/api/jobs/")}
        found = [f"{p.id}: {fault}" for p in self.plans for fault in p.faults(runs[p.id])]
        found += [
            f"{p.id}: it came back after a delete"
            for p in self.plans
            if p.deleted and p.id in listed
        ]
        return found + ["the agent logged a traceback"] * bool(self.done["tracebacks"])

    async def _leftovers(self, descriptors):
        state = self.agent.state_dir
        left = {}

        async def nothing_is_left():
            snapshot = await self.agent.get(
                "/remora/v1/snapshot?sections=packages,placement_groups"
            )
            with contextlib.closing(sqlite3.connect(state / "journal.sqlite")) as journal:
                holds = journal.execute("SELECT * FROM holds").fetchall()
                kept = {uid for (uid,) in journal.execute("SELECT uid FROM jobs WHERE live")}
            ours = processes_with("HOME", str(self.agent.directory))
            left.update(
                processes=[p.cmdline() for p in ours if "REMORA_TREE" in p.info["environ"]],
                holds=holds,
                files=[*state.glob("trees/[!.]*")],
                directories=[each for each in state.glob("work/*") if each.name not in kept],
                logs=max(len(list(state.glob("logs/*"))) - len(kept), 0),
                # Or a section that could not be read would pass for an empty one.
                unknown=snapshot["missing"],
                packages=snapshot["packages"],
                reservations=[
                    g for g in snapshot["placement_groups"] or () if g["state"] != "REMOVED"
                ],
                # The bridge's pipes may have joined them.
                descriptors=max(self._descriptors() - descriptors - 4, 0),
            )
            return not any(left.values())

        with contextlib.suppress(AssertionError):
            await eventually(nothing_is_left, 90)
        assert left, "the agent does not answer"
        return [f"left behind, {kind}: {things}" for kind, things in left.items() if things]
