"""The jobs' tables. The record is JSON; the other columns exist to be indexed."""

MIGRATIONS = [
    """
    -- A row that is not `live` is a tombstone, or a pointer to the agent that has the job now.
    CREATE TABLE jobs (
        uid TEXT NOT NULL UNIQUE,
        id TEXT NOT NULL,
        live INTEGER NOT NULL,
        status TEXT NOT NULL,
        start_time INTEGER NOT NULL,
        expendable_since INTEGER,
        delete_at INTEGER,
        log_bytes INTEGER NOT NULL,
        sequence INTEGER NOT NULL,
        record BLOB NOT NULL
    );
    CREATE UNIQUE INDEX jobs_by_id ON jobs (id) WHERE live;
    CREATE INDEX jobs_departed ON jobs (id) WHERE NOT live;
    CREATE INDEX jobs_by_time ON jobs (start_time, uid) WHERE live;
    CREATE INDEX jobs_by_status ON jobs (status, start_time, uid) WHERE live;
    CREATE INDEX jobs_by_age ON jobs (expendable_since) WHERE expendable_since IS NOT NULL;
    CREATE INDEX jobs_by_delete_at ON jobs (delete_at) WHERE delete_at IS NOT NULL;
    CREATE INDEX jobs_by_sequence ON jobs (sequence);

    CREATE TABLE job_metadata (
        key TEXT, value TEXT, start_time INTEGER, uid TEXT,
        PRIMARY KEY (key, value, start_time, uid)
    ) WITHOUT ROWID;

    CREATE TABLE job_events (sequence INTEGER PRIMARY KEY, event BLOB NOT NULL);

    CREATE TABLE job_state (sequence INTEGER NOT NULL, draining INTEGER NOT NULL);
    INSERT INTO job_state VALUES (0, 0);

    -- Kept by triggers, so that no count has to walk the history.
    CREATE TABLE job_totals (
        status TEXT PRIMARY KEY,
        jobs INTEGER NOT NULL DEFAULT 0,
        expendable INTEGER NOT NULL DEFAULT 0,
        log_bytes INTEGER NOT NULL DEFAULT 0
    ) WITHOUT ROWID;
    INSERT INTO job_totals (status)
    VALUES ('PENDING'), ('RUNNING'), ('SUCCEEDED'), ('FAILED'), ('STOPPED');

    CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN
        UPDATE job_totals SET
            jobs = jobs + new.live,
            expendable = expendable + (new.expendable_since IS NOT NULL),
            log_bytes = log_bytes + new.log_bytes
        WHERE status = new.status;
    END;
    CREATE TRIGGER job_changed AFTER UPDATE ON jobs BEGIN
        UPDATE job_totals SET
            jobs = jobs - old.live,
            expendable = expendable - (old.expendable_since IS NOT NULL),
            log_bytes = log_bytes - old.log_bytes
        WHERE status = old.status;
        UPDATE job_totals SET
            jobs = jobs + new.live,
            expendable = expendable + (new.expendable_since IS NOT NULL),
            log_bytes = log_bytes + new.log_bytes
        WHERE status = new.status;
    END;
    """,
    """
    -- The directories in `work` that no attempt will use again. One is `new` until it has been
    -- measured while nothing else used it.
    CREATE TABLE job_directories (
        name TEXT PRIMARY KEY,
        state TEXT NOT NULL CHECK (state IN ('new', 'kept', 'unwanted')),
        since INTEGER NOT NULL,
        size INTEGER NOT NULL DEFAULT 0
    ) WITHOUT ROWID;
    CREATE INDEX job_directories_by_age ON job_directories (state, since, size);
    """,
    """
    -- For each plugin with a `job_changed` hook, the last event that it is known to have heard.
    CREATE TABLE job_event_cursors (plugin TEXT PRIMARY KEY, sequence INTEGER NOT NULL);
    """,
]
