"""RayCronJobs: schedules whose runs are RayJobs."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from remora.api import (
    Agent,
    BadRequest,
    Conflict,
    Hold,
    JobOutcome,
    Jobs,
    JobStatus,
    NotFound,
    Schedules,
    Statement,
    TooLarge,
    convert,
    now_ms,
)
from remora_plugins.rayjob import records
from remora_plugins.rayjob.controller import check_not_drained
from remora_plugins.rayjob.records import Phase, Record
from remora_plugins.rayjob.service import RayJobs
from remora_plugins.rayjob.spec import Condition, CronJob, DeletionRule, Manifest
from remora_plugins.rayjob.views import Outcome

KIND = "rayjob"
_NAME_LABEL = "ray.io/cronjob-name"
# Each run has a record and logs, and may have a Ray head, so none of these may pile up.
_MAX_UNFINISHED = 10
_KEPT_OF_EACH_ENDING = 10


async def apply(
    agent: Agent, cron_jobs: Sequence[CronJob], *, dry_run: bool = False
) -> list[Outcome]:
    outcomes = []
    for cron_job in cron_jobs:
        # Through JSON, so that it equals the stored one, which has lists where this has tuples.
        template = msgspec.json.decode(msgspec.json.encode(cron_job.template))
        spec = cron_job.schedule
        try:
            result = await agent.require(Schedules).apply(spec, KIND, template, dry_run=dry_run)
        except (BadRequest, TooLarge) as error:
            raise type(error)(f"The RayCronJob {spec.name!r} is refused. {error}") from None
        outcomes.append(Outcome(spec.name, result, "RayCronJob"))
    return outcomes


class ScheduledRayJobs:
    """A `remora.api.Workload`. Its template is a `Manifest`, and a handle is `NAME/UID`."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    async def check(self, template: Any, owner: str) -> Sequence[Hold]:
        return await self._agent.require(Jobs).dry_run(_manifest(template).work.request(), owner)

    def describe(self, template: Any) -> str:
        return _manifest(template).work.entrypoint

    def redact(self, template: Any) -> Any:
        return template | {"work": _manifest(template).work.shown()}

    async def start(
        self, template: Any, name: str, along_with: Callable[[str], Sequence[Statement]]
    ) -> None:
        check_not_drained(self._agent)  # Or the runs would wait, and all start at once.
        manifest = _manifest(template)
        earlier = await records.runs_of(self._agent.journal, manifest.name)
        if sum(not run.phase.final for run in earlier) >= _MAX_UNFINISHED:
            raise Conflict(f"{_MAX_UNFINISHED} earlier runs have not ended yet.")
        retired = [
            run
            for ending in (Phase.COMPLETE, Phase.FAILED)
            for run in [run for run in earlier if run.phase is ending][_KEPT_OF_EACH_ENDING:]
        ]
        run = _new_run(manifest, name)
        await self._agent.require(RayJobs).add_run(run, retired, *along_with(f"{name}/{run.uid}"))

    async def wait(self, handle: str) -> JobOutcome:
        name, uid = handle.split("/")
        record = await self._agent.require(RayJobs).wait(name, uid)
        if record is None:
            raise NotFound(f"The RayJob {name!r} was deleted.")
        if record.phase is Phase.FAILED:
            return JobOutcome(status=JobStatus.FAILED, message=record.message)
        if record.phase is Phase.COMPLETE and record.run and record.run.job_status:
            return JobOutcome(status=record.run.job_status, message=record.message)
        return JobOutcome(status=JobStatus.STOPPED, message="The RayJob was deleted.")

    async def stop(self, handle: str) -> None:
        rayjobs = self._agent.require(RayJobs)
        record = rayjobs.find(*handle.split("/"))
        if record and not record.phase.final:
            await rayjobs.start_deleting(record.name, record.uid)


def _manifest(template: Any) -> Manifest:
    return convert(template, Manifest, "The template")


def _new_run(template: Manifest, name: str) -> Record:
    """Unless the template says when, the run's cluster goes as soon as the run has ended."""
    rules = template.lifecycle.deletion_rules or (DeletionRule("DeleteCluster", Condition()),)
    manifest = replace(
        template,
        name=name,
        labels=template.labels | {_NAME_LABEL: template.name},
        lifecycle=replace(template.lifecycle, deletion_rules=rules),
    )
    return Record(
        uid=uuid.uuid4().hex,
        created=now_ms(),
        manifest=manifest,
        suspend=False,
        schedule=template.name,
    )
