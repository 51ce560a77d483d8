"""Reading a page of this agent's jobs, at a cost that does not grow with their number."""

from remora.api import Job, JobQuery, JobStatus, Journal
from remora_plugins.jobs.repository import decode_job

_PAIR = "{0}.key = ? AND {0}.value = ?"


async def read_page(journal: Journal, query: JobQuery) -> list[Job]:
    # One index walk for each status, because SQLite would sort all rows to merge them itself.
    # All are one statement, or a job that moved on between two would be missed or listed twice.
    statuses: list[JobStatus | None] = [*set(query.status)] or [None]
    walks = [_select(query, status) for status in statuses]
    sql = " UNION ALL ".join(f"SELECT record FROM ({select})" for select, _ in walks)
    rows = await journal.scan(sql, *(value for _, values in walks for value in values))
    return query.first_page(decode_job(record) for (record,) in rows)


def _select(query: JobQuery, status: JobStatus | None) -> tuple[str, list[object]]:
    pairs = [pair.split("=", 1) for pair in query.metadata]
    source, walked = "jobs", "jobs"
    conditions: list[tuple[str, list[object]]] = [("live", [])]
    if pairs:
        source, walked = "job_metadata AS first CROSS JOIN jobs USING (uid)", "first"
        conditions.append((_PAIR.format("first"), [*pairs[0]]))
    for pair in pairs[1:]:
        same_job = "other.start_time = jobs.start_time AND other.uid = jobs.uid"
        other = f"SELECT 1 FROM job_metadata AS other WHERE {_PAIR.format('other')} AND {same_job}"
        conditions.append((f"EXISTS ({other})", [*pair]))
    if status:
        conditions.append(("status = ?", [status.value]))
    if query.since is not None:
        conditions.append((f"{walked}.start_time >= ?", [query.since]))
    bounds = [query.below, None if query.until is None else (query.until, "")]
    if any(bounds):
        below = min(bound for bound in bounds if bound)
        conditions.append((f"({walked}.start_time, {walked}.uid) < (?, ?)", [*below]))
    return (
        f"SELECT record FROM {source} WHERE {' AND '.join(sql for sql, _ in conditions)} "
        f"ORDER BY {walked}.start_time DESC, {walked}.uid DESC LIMIT ?",
        [*(value for _, values in conditions for value in values), query.limit],
    )
