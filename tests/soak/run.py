"""Drives users and faults against a fleet, and then has the audit check what is left."""

import asyncio
import contextlib
import json
import random
import signal
import time
import traceback
from collections import Counter
from itertools import chain

import psutil

from remora.testing import eventually
from soak.audit import Audit
from soak.batches import Array, Element, draw_burst
from soak.faults import KINDS
from soak.faults.trial import Trial
from soak.plans import Plan
from soak.users import Users
from support.ray import Ray

USERS = 6
_JOBS_FOR_AN_ARRAY = 40
_JOBS_FOR_A_BURST = 70
_LONGEST_TRIAL_SECONDS = 300


class Soak:
    """The seed fixes each job and what is done to it. The interleaving is the machine's.

    `kinds` names the faults to cause besides the kills, each as often as it is there.
    """

    def __init__(self, fleet, *, seed, jobs, kills, kinds=()):
        self.fleet, self.seed = fleet, seed
        self.users = Users(fleet)
        chance = random.Random(seed)
        self.plans = [Plan.draw(number, chance, reserving=0.05) for number in range(jobs)]
        self._arrays = {n: Array.draw(n, chance) for n in range(0, jobs, _JOBS_FOR_AN_ARRAY)}
        self._bursts = {n: draw_burst(n, chance) for n in range(0, jobs, _JOBS_FOR_A_BURST)}
        self.done = Counter()
        self._schedule = [*kinds, *["kill"] * kills]
        chance.shuffle(self._schedule)
        self._faults_begun = 0
        self._findings = []

    async def run(self, *, quick_audit=False):
        """Return what was found to be wrong, and leave the counts of what was done in `done`."""
        for agent in self.fleet.agents:
            await agent.run("true")
        audit = Audit(self.fleet, quick=quick_audit)
        remaining = enumerate(self.plans)
        async with asyncio.TaskGroup() as self._later:
            await asyncio.gather(
                self._cause_faults(), *(self._use(remaining) for _ in range(USERS))
            )
            self.users.finale.touch()

        async def read_endings(plans):
            for plan in plans:
                with self._noting_failure(plan.id):
                    await self.users.read_ending(plan)

        submitted = [*self.plans, *self._arrays.values(), *chain(*self._bursts.values())]
        kept = (plan for plan in submitted if not plan.deleted)
        await asyncio.gather(*(read_endings(kept) for _ in range(USERS)))
        jobs = [job for plan in submitted for job in plan.whole]
        self.done["elements"] = len(jobs) - len(submitted)
        self.done["hand-overs"] = sum(job.moved for job in jobs)
        if isinstance(self.fleet.store, Ray):
            self.done["passed-on reservations"] = await self._count_passed_on(jobs)
        return self._findings + await audit.findings(jobs, self.users.marks)

    async def _count_passed_on(self, jobs):
        """A group's name ends with the id of the job that it was made for."""
        taken = await self.users.answer("GET", "/remora/v1/snapshot?sections=placement_groups")
        made_for = {g["name"].rpartition("/")[2] for g in taken.json()["placement_groups"] or ()}
        runs = self.users.marks.runs()
        return sum(1 for job in jobs if job.cpus and runs[job.id] and job.id not in made_for)

    @contextlib.contextmanager
    def _noting_failure(self, subject):
        """Let the run go on, so that one finding hides no other."""
        try:
            yield
        except AssertionError as error:
            self._findings.append(f"{subject}: {str(error) or traceback.format_exc()}")
        except Exception:
            self._findings.append(f"{subject}: {traceback.format_exc()}")

    def _share(self, faults):
        """Return how many jobs are due once this many faults have begun."""
        return faults * len(self.plans) / (len(self._schedule) + 1)

    async def _use(self, plans):
        for number, plan in plans:
            # Users keep pace with the faults, so that each of those meets new jobs.
            await eventually(lambda n=number: n < self._share(self._faults_begun + 1), 600)
            chance = random.Random(f"{self.seed} {plan.id}")
            if chance.random() < 0.1:
                await self.users.hang_up(plan, chance)
                self.done["dropped requests"] += 1
            await self._submit(plan)
            if array := self._arrays.get(number):
                await self._submit(array)
                self.done["arrays"] += 1
            if burst := self._bursts.get(number):
                agent = chance.choice(self.fleet.new)
                await asyncio.gather(*(self._submit(job, agent) for job in burst))
                self.done["bursts"] += 1
            self.done["submits"] += 1

    async def _submit(self, plan, agent=None):
        with self._noting_failure(plan.id):
            await self.users.submit(plan, agent)
            for job in plan.whole:
                job.acknowledged = True
            chance = random.Random(f"{self.seed} {plan.id} submitted")
            self._later.create_task(self._accompany(plan, chance))

    async def _accompany(self, plan, chance):
        async def after(seconds, name, step, job=plan):
            await asyncio.sleep(seconds)
            with self._noting_failure(job.id):
                await step(job)
                self.done[name] += 1

        chosen = [
            (chance.choice([0, 0.005, 0.05, 1]), *step, job)
            for job in plan.whole
            for odds, *step in self._steps_for(job)
            if chance.random() < odds
        ]
        await asyncio.gather(*(after(*step) for step in chosen))
        if chance.random() < 0.2 and plan.may_be_deleted:
            await after(0, "deletes", self.users.delete)

    def _steps_for(self, plan):
        """Return the odds, the name and the function of each thing that may be done to a job."""
        if plan.endless:
            # Those that are left would fill the slots for good.
            stop, kill = 1 if self.fleet.slots else 0.9, 0.3
        elif isinstance(plan, Array):
            stop, kill = 0.2, 0
        else:
            # Rarely for an element, so that some arrays succeed.
            stop, kill = (0.02, 0.02) if isinstance(plan, Element) else (0.1, 0.03)
        return [
            (0.2, "follows", self.users.follow_text),
            (0.1, "follows", self.users.follow_bytes),
            (stop, "stops", self.users.stop),
            (kill, "tries at a shim", self._kill_shim),
        ]

    async def _kill_shim(self, plan):
        job = (await self.users.ask_about(plan, "GET", f"/remora/v1/jobs/{plan.id}")).json()
        record = self.fleet.by_name[job["node"]].state_dir / "trees" / f"{job['uid']}-1"
        with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
            shim = psutil.Process(json.loads(record.read_text().splitlines()[0])["pid"])
            if shim.name() != "remora-shim":
                return
            # A shim that has recorded this job's exit may be serving another by now.
            shim.suspend()
            try:
                if len(record.read_text().splitlines()) == 1:
                    plan.shim_killed = True
                    shim.kill()
                    self.done["shim kills"] += 1
            finally:
                shim.resume()

    async def _cause_faults(self):
        """One at a time, so that no trial takes another's fault for the agent's."""
        for number, kind in enumerate(self._schedule):
            chance = random.Random(f"{self.seed} fault {number}")
            due = self._share(number + chance.random())
            await eventually(lambda due=due: self.done["submits"] >= due, 600)
            self._faults_begun += 1
            if kind == "kill":
                await self._kill_an_agent(chance)
            else:
                await self._try(kind, f"{kind}-{number}", chance)

    async def _kill_an_agent(self, chance):
        agent, frozen = chance.choice(self.fleet.agents), self.done["agent kills"] % 8 == 2
        if frozen:
            self.fleet.store.freeze()
            self.done["store freezes"] += 1
            await asyncio.sleep(chance.uniform(0.5, 3))
        if chance.random() < 0.1:
            await self.fleet.restart(agent, signal.SIGTERM)
            self.done["clean restarts"] += 1
        await asyncio.sleep(chance.random() / 20)
        await self.fleet.restart(agent)
        self.done["agent kills"] += 1
        if frozen:
            self.fleet.store.thaw()

    async def _try(self, kind, name, chance):
        began, outcome = time.monotonic(), "FAILED"
        with self._noting_failure(kind):
            async with Trial(self.fleet, name, chance) as trial:
                await asyncio.wait_for(KINDS[kind](trial), _LONGEST_TRIAL_SECONDS)
            outcome = "passed"
        self.done[kind] += 1
        print(f"{kind}: {outcome} in {time.monotonic() - began:.0f} s", flush=True)
