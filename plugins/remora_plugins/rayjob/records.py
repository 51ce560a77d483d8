"""A RayJob's record: what was asked for, and how far it has come."""

import enum
from typing import Literal

import msgspec

from remora.api import JobStatus, Journal, Statement
from remora.api.provisional import encodable
from remora_plugins.rayjob.spec import DeletionPolicy, Manifest

MIGRATIONS = [
    """
    -- A RayJob is `busy` while there is something to watch, or a timer to keep.
    CREATE TABLE rayjobs (
        name TEXT PRIMARY KEY, created INTEGER NOT NULL, busy INTEGER NOT NULL, record BLOB NOT NULL
    );
    CREATE INDEX rayjobs_by_age ON rayjobs (created);
    CREATE INDEX rayjobs_busy ON rayjobs (name) WHERE busy;
    """
]

Reason = Literal["AppFailed", "SubmissionFailed", "DeadlineExceeded", "PreRunningDeadlineExceeded"]


class Phase(enum.StrEnum):
    """KubeRay's `jobDeploymentStatus`."""

    NEW = ""
    INITIALIZING = "Initializing"
    RUNNING = "Running"
    RETRYING = "Retrying"
    SUSPENDING = "Suspending"
    SUSPENDED = "Suspended"
    COMPLETE = "Complete"
    FAILED = "Failed"

    @property
    def final(self) -> bool:
        return self in (Phase.COMPLETE, Phase.FAILED)


class PrivateCluster(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    directory: str
    address: str | None = None
    """Known once it is ready."""
    removed: bool = False


class Run(msgspec.Struct, frozen=True, kw_only=True):
    """One try, with a job and perhaps a cluster of its own. A retry or a resume begins another."""

    job_id: str
    start_time: int
    cluster: PrivateCluster | None
    job_status: JobStatus | None = None
    """As last seen; None until the job is submitted."""


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """Times are milliseconds since the epoch."""

    format: int = 1
    uid: str
    created: int
    manifest: Manifest
    suspend: bool
    """Starts as the manifest's, and follows the `suspend` and `resume` commands."""
    deleting: bool = False
    schedule: str | None = None
    """The RayCronJob that it is a run of."""

    phase: Phase = Phase.NEW
    reason: Reason | None = None
    message: str = ""
    start_time: int | None = None
    """Of the latest try."""
    end_time: int | None = None
    failed: int = 0
    run: Run | None = None
    job_ids: tuple[str, ...] = ()
    """Every job that was submitted for it, oldest first."""

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def manager(self) -> str:
        """The `managed_by` of its jobs."""
        return manager_of(self.name)

    @property
    def cluster(self) -> PrivateCluster | None:
        """The private cluster, unless it was removed."""
        cluster = self.run.cluster if self.run else None
        return cluster if cluster and not cluster.removed else None

    @property
    def deadline(self) -> int | None:
        seconds = self.manifest.work.active_deadline_seconds
        return self.start_time + seconds * 1000 if self.start_time and seconds else None

    @property
    def busy(self) -> bool:
        if self.phase.final:
            return self.deleting or self.next_deletion() is not None
        return self.deleting or not (self.phase is Phase.SUSPENDED and self.suspend)

    def next_deletion(self) -> tuple[int, DeletionPolicy] | None:
        """Return the time and the policy of the first rule that has something left to delete."""
        job_status = self.run.job_status if self.run else None
        due = [
            (self.end_time + rule.condition.ttl_seconds * 1000, rule.policy)
            for rule in self.manifest.lifecycle.deletion_rules
            if self.end_time
            and rule.condition.job_status in (None, job_status)
            and rule.condition.job_deployment_status in (None, self.phase)
            and (rule.policy == "DeleteSelf" or (rule.policy == "DeleteCluster" and self.cluster))
        ]
        return min(due, default=None)


def manager_of(name: str) -> str:
    return f"rayjob/{name}"


def saving(record: Record) -> Statement:
    row = [record.name, record.created, record.busy, msgspec.json.encode(encodable(record))]
    return "REPLACE INTO rayjobs VALUES (?, ?, ?, ?)", row


def erasing(name: str) -> Statement:
    return "DELETE FROM rayjobs WHERE name = ?", [name]


def read(journal: Journal, name: str) -> Record | None:
    rows = journal.read("SELECT record FROM rayjobs WHERE name = ?", name)
    return msgspec.json.decode(rows[0][0], type=Record) if rows else None


def busy_names(journal: Journal) -> list[str]:
    return [name for (name,) in journal.read("SELECT name FROM rayjobs WHERE busy")]


async def by_name(journal: Journal, after: str, limit: int) -> list[Record]:
    sql = "SELECT record FROM rayjobs WHERE name > ? ORDER BY name LIMIT ?"
    return _decoded(await journal.scan(sql, after, limit))


async def newest(journal: Journal, limit: int) -> list[Record]:
    """Without their pods, whose files may be large."""
    sql = """
        SELECT json_remove(CAST(record AS TEXT), '$.manifest.work.pod') FROM rayjobs
        ORDER BY created DESC LIMIT ?
    """
    return _decoded(await journal.scan(sql, limit))


async def runs_of(journal: Journal, schedule: str) -> list[Record]:
    """Newest first. Their names begin with the schedule's and "-", after which "." sorts."""
    sql = """
        SELECT record FROM rayjobs
        WHERE name > ?1 || '-' AND name < ?1 || '.'
            AND json_extract(CAST(record AS TEXT), '$.schedule') = ?1
        ORDER BY created DESC
    """
    return _decoded(await journal.scan(sql, schedule))


def _decoded(rows: list[tuple[bytes]]) -> list[Record]:
    return [msgspec.json.decode(record, type=Record) for (record,) in rows]
