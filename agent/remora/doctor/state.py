"""The state directory, its disk, and every page of the journal."""

import contextlib
import os
import shutil
import sqlite3
import stat
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from remora.doctor.finding import Finding, ok, problem, warning
from remora.doctor.running import RunningAgent
from remora.host.plugins.registry import Registry
from remora.host.storage import holds
from remora.host.storage.journal import FORMAT
from remora.host.storage.state_dir import holds_other_data, unwritable_volume, volumes_in

_MIB = 2**20
_FULL = 1 * _MIB
_LOW = 100 * _MIB
_MAKE_ROOM = "Make room: delete finished jobs, or lower keep_log_size under [jobs]."
_RESTORE = "Stop the agent, then restore a backup or move the state directory aside."


def check_state_dir(path: Path, registry: Registry, running: RunningAgent | None) -> Finding:
    nearest = next(filter(os.path.exists, [path, *path.parents]))
    try:
        if fault := _access_fault(path, nearest) or _journal_fault(path, registry):
            return fault
        disks = {path: nearest} | {volume: volume for volume in volumes_in(path)}
        free_at = {name: shutil.disk_usage(disk).free for name, disk in disks.items()}
    except OSError as error:
        return problem(f"{path} cannot be read: {error}.", "Give all of it to the agent's user.")
    fullest = min(free_at, key=free_at.__getitem__)
    free = free_at[fullest]
    if free < _FULL:
        return problem(f"The disk that holds {fullest} is full.", _MAKE_ROOM)
    if running and running.status and running.status.journal_problem:
        return problem(running.status.journal_problem, "The next job shows if this has passed.")
    room = f"{free // _MIB:,} MiB free"
    if free < _LOW:
        return warning(f"The disk that holds {fullest} has only {room}.", _MAKE_ROOM)
    if not (path / "journal.sqlite").exists():
        return ok(f"{path} is not in use yet, and has {room}.")
    return ok(f"{path} has a sound journal, and {room}.")


def _access_fault(path: Path, nearest: Path) -> Finding | None:
    found = nearest.stat()
    choose_another = "Set state_dir to a directory of the agent's own."
    if not stat.S_ISDIR(found.st_mode):
        return problem(f"{nearest} is not a directory.", choose_another)
    if nearest == path and found.st_uid != os.geteuid():
        return problem(
            f"{path} belongs to another user (id {found.st_uid}).",
            "Run as that user, or give the directory to this one with chown -R.",
        )
    if nearest == path and found.st_mode & stat.S_ISVTX:
        return problem(f"{path} is shared with other users.", choose_another)
    if nearest == path and holds_other_data(path):
        return problem(f"{path} holds other data.", choose_another)
    if volume := unwritable_volume(path):
        return problem(f"This user cannot write to {volume}.", "Give it to them with chown.")
    made_by_systemd = nearest != path and str(path) == os.environ.get("STATE_DIRECTORY")
    if not (made_by_systemd or os.access(nearest, os.W_OK | os.X_OK)):
        return problem(f"This user cannot write to {nearest}.", choose_another)
    return None


def _journal_fault(state_dir: Path, registry: Registry) -> Finding | None:
    journal = state_dir / "journal.sqlite"
    if not (journal.exists() and journal.stat().st_size):
        used_before = (state_dir / "agent-id").exists()
        return problem(f"{journal} is missing or empty.", _RESTORE) if used_before else None
    try:
        with _read_only(journal) as uri, contextlib.closing(sqlite3.connect(uri, uri=True)) as db:
            if _is_from_a_newer_release(db, _known_migrations(registry)):
                return problem(
                    f"{journal} is from a newer release.",
                    "Upgrade Remora and its plugins, or use another state directory.",
                )
            verdict = db.execute("PRAGMA integrity_check(1)").fetchone()[0]
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            mend = "See that the agent's user can read and write it, and try again."
            return problem(f"{journal} cannot be read: {error}.", mend)
        verdict = str(error)
    if verdict != "ok":
        return problem(f"{journal} is damaged: {verdict.splitlines()[-1]}.", _RESTORE)
    return None


@contextlib.contextmanager
def _read_only(journal: Path) -> Iterator[str]:
    """Yield a URI to read it by. With plain `mode=ro`, SQLite still writes files beside it."""
    wal, index = (journal.with_name(journal.name + suffix) for suffix in ("-wal", "-shm"))
    if not wal.exists():
        yield f"{journal.as_uri()}?immutable=1"
    elif index.exists():
        yield f"{journal.as_uri()}?mode=ro&readonly_shm=1"
    else:
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copy(wal, scratch)
            yield Path(shutil.copy(journal, scratch)).as_uri()


def _known_migrations(registry: Registry) -> dict[str, int]:
    return {"remora.holds": len(holds.MIGRATIONS)} | {
        name: len(plugin.declared.get("journal_migrations", ()))
        for name, plugin in registry.plugins.items()
        if plugin.state == "running"
    }


def _is_from_a_newer_release(journal: sqlite3.Connection, known: Mapping[str, int]) -> bool:
    version: int = journal.execute("PRAGMA user_version").fetchone()[0]
    if version != FORMAT:
        return version > FORMAT
    applied = journal.execute("SELECT owner, applied FROM migrations").fetchall()
    return any(count > known.get(owner, count) for owner, count in applied)
