"""The RayJobs of this agent, and the commands that change what they ask for."""

import asyncio
import uuid
from collections.abc import Sequence

from msgspec.structs import replace

from remora.api import (
    Agent,
    BadRequest,
    Conflict,
    Hold,
    Job,
    Jobs,
    NotFound,
    Statement,
    TooLarge,
    now_ms,
)
from remora_plugins.rayjob import records
from remora_plugins.rayjob.controller import Controller
from remora_plugins.rayjob.head import Head
from remora_plugins.rayjob.records import Record
from remora_plugins.rayjob.spec import Manifest
from remora_plugins.rayjob.views import Outcome, Summary, status_of

_DELETE_WAIT_SECONDS = 20
_IN_SNAPSHOT = 1000


class RayJobs:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._writing = asyncio.Condition()
        self._applying = asyncio.Lock()
        self._driving: dict[str, tuple[Controller, asyncio.Task[None]]] = {}

    async def resume_all(self) -> None:
        for name in records.busy_names(self._agent.journal):
            self._wake(name)

    def get(self, name: str) -> Record:
        if record := records.read(self._agent.journal, name):
            return record
        raise NotFound(f"The agent {self._agent.node_name!r} has no RayJob {name[:80]!r}.")

    def find(self, name: str, uid: str) -> Record | None:
        """Return that very RayJob, and not a later one of the same name."""
        record = records.read(self._agent.journal, name)
        return record if record and record.uid == uid else None

    def head_of(self, job: Job) -> Head | None:
        name = (job.managed_by or "").removeprefix(records.manager_of(""))
        record = records.read(self._agent.journal, name)
        if record and record.manager == job.managed_by and record.cluster:
            return Head(self._agent, record.cluster, record.manifest.work)
        return None

    async def apply(self, manifests: Sequence[Manifest]) -> list[Outcome]:
        """Store all of the RayJobs, or none."""
        async with self._applying:
            uids = {manifest.name: uuid.uuid4().hex for manifest in manifests}
            holds = [hold for m in manifests for hold in await self._check(m, uids[m.name])]
            async with self._writing:
                before = [self._existing(manifest) for manifest in manifests]
                pairs = [(_as_read_for(o, m), o) for m, o in zip(manifests, before, strict=True)]
                after = [_applied(manifest, old, uids[manifest.name]) for manifest, old in pairs]
                await self._agent.holds.take(holds, *map(records.saving, after))
        for manifest in manifests:
            self._wake(manifest.name)
        return [
            Outcome(m.name, "configured" if old.manifest != m else "unchanged")
            if old
            else Outcome(m.name, "created")
            for m, old in pairs
        ]

    async def add_run(self, run: Record, retired: Sequence[Record], *along_with: Statement) -> None:
        """Store a schedule's new run, and start to delete the `retired` ones, in one step."""
        async with self._applying:
            if records.read(self._agent.journal, run.name):
                raise Conflict(f"A RayJob named {run.name!r} exists already.")
            holds = await self._check(run.manifest, run.uid)
            async with self._writing:
                present = filter(None, (self.find(old.name, old.uid) for old in retired))
                changed = [run, *(replace(old, deleting=True) for old in present)]
                await self._agent.holds.take(holds, *map(records.saving, changed), *along_with)
        for record in changed:
            self._wake(record.name)

    async def wait(self, name: str, uid: str) -> Record | None:
        """Return the record once it has ended. If it goes first, as last seen."""
        async with self._writing:
            seen = None
            while (record := self.find(name, uid)) and not record.phase.final:
                seen = record
                await self._writing.wait()
            return record or seen

    async def set_suspended(self, name: str, suspend: bool) -> Record:
        async with self._writing:
            record = self.get(name)
            if record.deleting or record.phase.final:
                state = "being deleted" if record.deleting else record.phase
                raise Conflict(f"The RayJob {name!r} is {state}, so it will not run again.")
            if suspend and (problem := record.manifest.why_not_suspendable()):
                raise BadRequest(f"The RayJob {name!r} cannot be suspended: {problem}.")
            record = replace(record, suspend=suspend)
            await self._agent.journal.write(records.saving(record))
        self._wake(name)
        return record

    async def delete(self, name: str) -> bool:
        """Return whether it is gone. If not, it will be."""
        uid = self.get(name).uid
        await asyncio.wait([await self.start_deleting(name, uid)], timeout=_DELETE_WAIT_SECONDS)
        return self.find(name, uid) is None

    async def start_deleting(self, name: str, uid: str) -> asyncio.Task[None]:
        async with self._writing:
            if record := self.find(name, uid):
                await self._agent.journal.write(records.saving(replace(record, deleting=True)))
        return self._wake(name)

    def _existing(self, manifest: Manifest) -> Record | None:
        record = records.read(self._agent.journal, manifest.name)
        if record is None:
            return None
        if record.deleting:
            raise Conflict(f"The RayJob {manifest.name!r} is being deleted; apply it afterwards.")
        if changed := record.manifest.work.differences(_as_read_for(record, manifest).work):
            raise Conflict(
                f"The RayJob {manifest.name!r} exists with another {' and '.join(changed)}; "
                "delete it first, or choose another name."
            )
        return record

    async def _check(self, manifest: Manifest, uid: str) -> Sequence[Hold]:
        """Refuse now what would be refused at submission, and return what keeps its packages."""
        if self._existing(manifest):
            return []
        jobs, work = self._agent.require(Jobs), manifest.work
        if work.job_id and jobs.get(work.job_id):
            raise Conflict(f"The RayJob {manifest.name!r} has the jobId of a job that exists.")
        try:
            return await jobs.dry_run(work.request(), uid)
        except (BadRequest, TooLarge) as error:
            raise type(error)(f"The RayJob {manifest.name!r} is refused. {error}") from None

    def _wake(self, name: str) -> asyncio.Task[None]:
        async def drive() -> None:
            try:
                await controller.drive()
            finally:
                del self._driving[name]

        if name not in self._driving:
            controller = Controller(self._agent, name, self._writing)
            self._driving[name] = controller, self._agent.spawn(drive())
        self._driving[name][0].changed.set()
        return self._driving[name][1]


def _as_read_for(record: Record | None, manifest: Manifest) -> Manifest:
    """An earlier release kept nothing of the pod, so there is nothing to compare it with."""
    if record and record.manifest.work.pod is None:
        return replace(manifest, work=replace(manifest.work, pod=None))
    return manifest


def _applied(manifest: Manifest, old: Record | None, uid: str) -> Record:
    suspend = manifest.lifecycle.suspend
    if old is None:
        return Record(uid=uid, created=now_ms(), manifest=manifest, suspend=suspend)
    record = replace(old, manifest=manifest)
    # The same manifest again does not undo a `suspend` or `resume` command.
    return record if suspend == old.manifest.lifecycle.suspend else replace(record, suspend=suspend)


async def summaries(agent: Agent) -> list[Summary]:
    newest = await records.newest(agent.journal, _IN_SNAPSHOT)
    return [Summary(record.name, status_of(agent, record)) for record in newest]
