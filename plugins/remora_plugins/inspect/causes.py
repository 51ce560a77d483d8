"""From the facts to the likely cause. No cause is better than a false one."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from remora.api import JobStatus, format_duration
from remora.api.provisional import ARRAY_KEY, JobProcess, join_address
from remora_plugins.inspect.deadlock import find_cycle
from remora_plugins.inspect.facts import Facts
from remora_plugins.inspect.failures import group_failures
from remora_plugins.inspect.waiting import Wait
from remora_plugins.inspect.wording import capitalised, counted, listed

_MANY_RETRIES = 4  # One more than Ray's default allows.
# A process that has joined Ray uses a few percent of a core for its heartbeats and reports.
_IDLE_PERCENT = 10
_BUSY_PERCENT = 50
_MOST_ROOTS = 50
_MOST_STEPS = 6
_STUCK_KINDS = ("autoscaler", "runtime_env", "object_store", "resources_held", "actor_busy")


class Conclusion(NamedTuple):
    cause: str | None
    sentence: str


def conclude(facts: Facts, waits: Sequence[Wait]) -> Conclusion:
    return _Diagnosis(facts, waits).conclusion()


class _Diagnosis:
    def __init__(self, facts: Facts, waits: Sequence[Wait]) -> None:
        self._facts = facts
        self._ray = facts.ray
        self._waits = waits
        self._stack = f"`remora job stack {shlex.quote(facts.id)}`"
        connected = [driver.start_time for driver in self._ray.drivers]
        self._last_progress = max(facts.began, self._ray.last_progress or 0, *connected)

    def conclusion(self) -> Conclusion:
        job = self._facts.job
        if job.status.final:
            return Conclusion(None, f"The job does not hang: it has ended as {job.status}.")
        if ARRAY_KEY in (job.metadata or {}):
            advice = f"`remora job list --array {shlex.quote(self._facts.id)}` lists them"
            return Conclusion(None, f"This is an array, so inspect one of its elements; {advice}.")
        if job.status is JobStatus.PENDING:
            return self._not_started(job.message or "")
        return (
            self._stopped_process()
            or self._gcs_down()
            or self._breakpoint()
            or self._wait_of(["infeasible"], self._waits)
            or self._endless_retries()
            or self._stall()
            or self._no_cause()
        )

    def _not_started(self, message: str) -> Conclusion:
        """The agent keeps the message of a job that waits up to date with the reason."""
        sentences = message.partition("\n")[0].strip().rstrip(".").split(". ")
        # Before a retry, the rest is about the attempt that failed.
        why = "; ".join(sentences[:1] if message.startswith("Attempt") else sentences)
        if not why or why.startswith("The job has not started"):
            return Conclusion(None, "The job has not started, and no reason is known; ask again.")
        why = why[0].lower() + why[1:].replace(": ", "; ")
        return Conclusion("not_started", f"The job has not started ({why}).")

    def _stopped_process(self) -> Conclusion | None:
        stopped = [process for process in self._facts.processes if process.state == "stopped"]
        if not stopped:
            return None
        first, pids = stopped[0], " ".join(str(p.pid) for p in stopped if p.node == stopped[0].node)
        text = (
            f"{capitalised(_named(first))} is stopped by a signal; `kill -CONT {pids}` resumes it."
        )
        return Conclusion("stopped_process", text)

    def _gcs_down(self) -> Conclusion | None:
        if self._ray.gcs_problem and any(process.imports_ray for process in self._facts.processes):
            return Conclusion("gcs_down", self._ray.gcs_problem)
        return None

    def _breakpoint(self) -> Conclusion | None:
        """Ray marks the worker. A task's own `debugger_paused` is not set by a breakpoint."""
        ray = self._ray
        for task in ray.running:
            worker = (ray.workers or {}).get(task.worker_id or "")
            if worker and worker.paused_threads:
                port = (
                    f" at {join_address(worker.ip, worker.debugger_port)}"
                    if worker.debugger_port
                    else ""
                )
                return Conclusion(
                    "breakpoint", f"The task {task.name!r} waits for a debugger{port}."
                )
        return None

    def _endless_retries(self) -> Conclusion | None:
        task = max(self._ray.unfinished, key=lambda task: task.attempt, default=None)
        if task and task.attempt >= _MANY_RETRIES:
            failed = [t for t in self._ray.tasks.rows if t.id == task.id and t.state == "FAILED"]
            times = [each.since or 0 for each in failed] or [task.since or 0]
            usual = (max(times) - min(times)) / len(times)
            # An attempt that has outlasted the others by far may well succeed.
            if not self._stalled(max(times) + 2 * usual):
                error = f", last with {group_failures(failed)[0].error}" if failed else ""
                text = f"The task {task.name!r} has failed {task.attempt:,} times{error}"
                return Conclusion("retries", f"{text}, and Ray keeps retrying it.")
        for actor in (each.actor for each in self._ray.actors):
            if actor.state == "RESTARTING" and actor.restarts >= _MANY_RETRIES:
                text = f"The actor {actor.class_name!r} has died {actor.restarts:,} times"
                return Conclusion("retries", f"{text}, and Ray keeps restarting it.")
        return None

    def _stall(self) -> Conclusion | None:
        """These are a healthy job's usual states, unless nothing has moved for a while."""
        if not (
            self._ray.complete and self._ray.sees_running and self._stalled(self._last_progress)
        ):
            return None
        old = [w for w in self._waits if self._stalled(w.shown.since)]
        return (
            self._lost_node()
            or self._deadlock()
            or self._wait_of(_STUCK_KINDS, old)
            or self._idle_task()
            or self._spinning_task()
            or self._outside_ray()
        )

    def _lost_node(self) -> Conclusion | None:
        ray = self._ray
        # An attempt on a lost node may stay on Ray's list after the next one has been made.
        latest = {task.id: task for task in sorted(ray.tasks.rows, key=lambda task: task.attempt)}
        for task in (task for task in ray.unfinished if latest[task.id] is task):
            text = f"The task {task.name!r} is on the node {ray.node_name(task.node_id)!r}"
            if task.node_id in ray.dead_nodes:
                return Conclusion("node_lost", f"{text}, which Ray has declared dead.")
            if task.node_id in ray.silent_agents and task.node_id not in ray.stats:
                return Conclusion("node_lost", f"{text}, where neither Ray nor the agent answers.")
        return None

    def _deadlock(self) -> Conclusion | None:
        # A task that computes has not begun to wait for its own tasks.
        busy = {process.pid for process in self._facts.processes if _is_busy(process)}
        cycle = find_cycle(self._ray.unfinished)
        if not cycle or any(task.pid in busy or not self._stalled(task.since) for task in cycle):
            return None
        names = [repr(task.name) for task in cycle[1:]] + ["the first"]
        steps = [
            f"{'waits for' if task.running else 'is queued behind'} {name}"
            for task, name in zip(cycle, names, strict=True)
        ]
        if len(steps) > _MOST_STEPS:
            steps[_MOST_STEPS - 1 :] = [
                f"leads back to the first in {len(steps[_MOST_STEPS - 1 :])} steps"
            ]
        return Conclusion(
            "deadlock",
            f"Calls to actors are in a deadlock, where {cycle[0].name!r} "
            f"{', which '.join(steps)}; {self._stack} shows the lines.",
        )

    def _wait_of(self, kinds: Sequence[str], waits: Sequence[Wait]) -> Conclusion | None:
        roots = [wait.shown for kind in kinds for wait in waits if wait.shown.kind == kind]
        if not roots:
            return None
        root = max(roots[:_MOST_ROOTS], key=lambda root: len(self._held_up_by(root.name)))
        tasks = self._ray.tasks
        cut = tasks.uncounted or any(name in (root.name, None) for name, _ in tasks.unread)
        at_least = "at least " if cut and root.type == "task" and root.count > 1 else ""
        subject = capitalised(at_least + counted(root.count, root.type, root.name))
        text = f"{subject} wait{'s' * (root.count == 1)} for {root.reason}"
        if behind := self._held_up_by(root.name):
            text += "; that" if " and " in root.reason else ", and that"
            text += f" holds up {listed(map(repr, behind))}"
        if root.kind == "actor_busy":
            text += f"; {self._stack} shows what that call does"
        return Conclusion(root.kind, f"{text}.")

    def _held_up_by(self, name: str) -> list[str]:
        stuck = {name}
        while more := {w.shown.name for w in self._waits if w.behind and w.behind <= stuck} - stuck:
            stuck |= more
        return sorted(stuck - {name})

    def _idle_task(self) -> Conclusion | None:
        ray, processes = self._ray, self._facts.processes
        seen = {process.pid for process in processes if process.role == "worker"}
        last = [task for task in ray.running if task.id not in ray.parents]
        if not (last and self._quiet() and all(task.pid in seen for task in ray.running)):
            return None
        if not all(map(_is_idle, processes)):
            return None
        task = last[0]
        return Conclusion(
            "idle_task",
            f"The task {task.name!r} on {ray.node_name(task.node_id)!r} has run for "
            f"{self._age(task.since)} and uses no CPU; {self._stack} shows what it waits for.",
        )

    def _spinning_task(self) -> Conclusion | None:
        ray = self._ray
        workers = {p.pid: p for p in self._facts.processes if p.role == "worker"}
        for task in ray.running if self._quiet() else ():
            worker = workers.get(task.pid or 0)
            if worker and worker.cpu_percent >= _IDLE_PERCENT:
                return Conclusion(
                    "spinning_task",
                    f"The task {task.name!r} on {ray.node_name(task.node_id)!r} has run for "
                    f"{self._age(task.since)}, and computes or loops at {worker.cpu_percent:.0f}% "
                    f"CPU; {self._stack} shows where.",
                )
        return None

    def _outside_ray(self) -> Conclusion | None:
        ray, processes = self._ray, self._facts.processes
        own = [process for process in processes if process.role in ("entrypoint", "driver")]
        # Without a driver that we know of, it may be at work on another cluster.
        elsewhere = not ray.drivers and any(process.imports_ray for process in processes)
        if ray.unfinished or self._waits or ray.busy_workers or elsewhere:
            return None
        if not (own and self._quiet()):
            return None
        since = self._age(max(self._last_progress, self._facts.last_output or 0))
        # A plain driver's output is not seen.
        absent = ["output"] * bool(self._facts.node) + ["work in Ray"] * bool(ray.drivers)
        ending = f"with no {listed(absent, 'or')} for {since}"
        ending += f"; {self._stack} shows where." if any(p.python for p in processes) else "."
        # With a full store, an idle driver may be in `ray.put` or `ray.get`.
        if all(map(_is_idle, processes)) and not ray.full_stores:
            subject = "The driver sleeps or waits outside Ray" if ray.living else "The job is idle"
            return Conclusion("idle", f"{subject}, {ending}")
        busiest = max(processes, key=lambda process: process.cpu_percent)
        if busiest.role != "worker" and busiest.cpu_percent >= _IDLE_PERCENT:
            doing = "computes or loops" + " outside Ray" * bool(ray.living)
            return Conclusion("spinning", f"{capitalised(_named(busiest))} {doing}, {ending}")
        return None

    def _no_cause(self) -> Conclusion:
        facts, progress = self._facts, self._ray.last_progress
        signs = []
        if progress and not self._stalled(progress):
            signs.append(f"a task started or finished {self._age(progress)} ago")
        if not self._quiet():
            signs.append(f"the job wrote output {self._age(facts.last_output)} ago")
        if any(map(_is_busy, facts.processes)):
            signs.append("it is using CPU")
        if not self._stalled(facts.began):
            signs.append(f"it began only {self._age(facts.began)} ago")
        for id in self._ray.full_stores:
            signs.append(f"the object store on {self._ray.node_name(id)!r} is full")
        seen = {process.pid for process in facts.processes}
        unseen = [
            t for t in self._ray.running if t.pid and t.pid not in seen and self._stalled(t.since)
        ]
        if facts.missing:
            signs.append("some facts are missing")
        found = "The facts show no cause" + (f" ({listed(signs)})" if signs else "")
        advice = f"try {self._stack}" + " and `ray status`" * bool(self._waits)
        if unseen and facts.missing:  # The stacks would lack that process too.
            task = unseen[0]
            advice = (
                f"on {self._ray.node_name(task.node_id)!r} look at the process {task.pid}, where "
                f"the task {task.name!r} has run for {self._age(task.since)}"
            )
        return Conclusion(None, f"{found}; {advice}, or inspect it again later.")

    def _quiet(self) -> bool:
        return self._stalled(self._facts.last_output)

    def _stalled(self, since: float | None) -> bool:
        return self._facts.time - (since or 0) >= self._facts.stalled_after_ms

    def _age(self, since: int | None) -> str:
        return format_duration((self._facts.time - (since or self._facts.began)) / 1000)


def _is_idle(process: JobProcess) -> bool:
    return process.cpu_percent < _IDLE_PERCENT and process.state != "running"


def _is_busy(process: JobProcess) -> bool:
    """On a crowded node a busy process gets little CPU, but is always ready to run."""
    ready = process.state == "running" and process.cpu_percent >= _IDLE_PERCENT
    return ready or process.cpu_percent >= _BUSY_PERCENT


def _named(process: JobProcess) -> str:
    noun = process.role if process.role in ("driver", "worker") else "process"
    return f"the {noun} {process.pid} ({process.name!r}) on {process.node!r}"
