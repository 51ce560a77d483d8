"""Which cached uploads each job was accepted with. They stay while its record does, for a rerun."""

from collections.abc import Callable

from remora.api import Agent, Job, Jobs
from remora.api.provisional import array_id_of

# More than one, so that rows go faster than they come.
_CHECKED_PER_NOTE = 2
_PAGE = 100


class JobCode:
    """Rows outlast their jobs. They go with their upload, or as newer ones are added."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._journal = agent.journal

    async def note(self, job: Job, name: str, key: str, arriving: Callable[[str], bool]) -> None:
        """`arriving` tells the uids of jobs that have no record yet, but are about to."""
        sql = f"SELECT uid FROM job_code WHERE key = ? ORDER BY rowid LIMIT {_CHECKED_PER_NOTE}"
        oldest = (uid for (uid,) in self._journal.read(sql, key))
        stale = [uid for uid in oldest if not (arriving(uid) or self._is_kept(uid))]
        await self._journal.write(
            *(("DELETE FROM job_code WHERE uid = ?", [uid]) for uid in stale),
            ("REPLACE INTO job_code VALUES (?, ?, ?)", [job.uid, name, key]),
        )

    def key_of(self, job: Job, name: str) -> str | None:
        """An element on its array's node has no rows of its own."""
        array = self._agent.require(Jobs).get(array_id_of(job)) if job.element else None
        sql = "SELECT key FROM job_code WHERE uid IN (?, ?) AND name = ?"
        rows = self._journal.read(sql, job.uid, array and array.uid, name)
        return str(rows[0][0]) if rows else None

    def is_wanted(self, key: str) -> bool:
        sql = "SELECT rowid, uid FROM job_code WHERE key = ? AND rowid < ? ORDER BY 1 DESC LIMIT ?"
        below = 2**63 - 1
        while page := self._journal.read(sql, key, below, _PAGE):
            if any(self._is_kept(uid) for _, uid in page):
                return True
            below = page[-1][0]
        return False

    def _is_kept(self, uid: str) -> bool:
        jobs = self._agent.find(Jobs)
        if jobs is None:
            return True  # It may be, and the jobs plugin may be back at the next start.
        job = jobs.by_uid(uid)
        return bool(job and job.owner == self._agent.id and not job.deleted)
