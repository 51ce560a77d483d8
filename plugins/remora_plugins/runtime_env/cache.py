"""A content-addressed cache of directories, which evicts the least recently used."""

import asyncio
import contextlib
import re
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from remora.api import Agent, Hold, Jobs, Statement, Unavailable, now_ms, redact_urls, remove_tree
from remora.api.provisional import first_of
from remora_plugins.runtime_env import files
from remora_plugins.runtime_env.job_code import JobCode
from remora_plugins.runtime_env.records import CacheEntry, CacheListing, Pruned
from remora_plugins.runtime_env.settings import RuntimeEnvSettings

UPLOAD = "upload"
"""The kind of entry that is a copy of a stored package, and goes with that and its jobs."""

_ARCHIVE = "archive"
_OUR_NAMES = re.compile(r"(removed-)?[0-9a-f]{16}")
_PIN_SECONDS = 120
# By then the kernel has written a new entry out by itself, so a sync costs next to nothing.
_SYNC_AFTER_SECONDS = 60


@dataclass
class _Entry:
    directory: Path
    label: str
    size: int
    last_used: int


class Cache:
    """A key is `KIND-DIGEST`. Each build gets a new directory, so it never races with a removal."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._settings = agent.settings(RuntimeEnvSettings)
        self._root = agent.state_dir / "cache"
        self._root.mkdir(exist_ok=True)
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._pins: dict[tuple[str, str], float] = {}
        self.job_code = JobCode(agent)
        self._changed = asyncio.Event()
        self._unsynced = asyncio.Event()
        # A power cut may have left holes in an entry that was not yet synced.
        rows = agent.journal.read(
            "SELECT key, directory, label, size, last_used FROM cache_entries "
            "WHERE coalesce(unsynced_in_boot, ?1) = ?1",
            self._boot,
        )
        self._entries = {key: _Entry(self._root / name, *rest) for key, name, *rest in rows}
        kept = {entry.directory for entry in self._entries.values()}
        # This may be a volume that holds other things too.
        ours = (path for path in self._root.iterdir() if _OUR_NAMES.fullmatch(path.name))
        self._leftovers = [path for path in ours if path not in kept]
        if agent.journal.read("SELECT 1 FROM cache_entries WHERE unsynced_in_boot = ?", self._boot):
            self._unsynced.set()

    def find(self, key: str) -> Path | None:
        entry = self._entries.get(key)
        return entry.directory if entry and entry.directory.is_dir() else None

    def archive(self, key: str) -> Path | None:
        directory = self.find(key)
        return directory and directory / _ARCHIVE

    def source(self, source: str) -> tuple[str, str] | None:
        """Return the key and the version of the archive that last came from `source`."""
        sql = "SELECT key, version FROM cache_sources WHERE source = ?"
        rows = self._agent.journal.read(sql, files.digest_of(source))
        return rows[0] if rows and self.find(rows[0][0]) else None

    async def use(self, key: str, owner: str) -> Path | None:
        """Keep an entry, which may not exist yet, until `owner` is released."""
        await self._agent.holds.take([self._hold(key, owner)], self._touch(key))
        return self.find(key)

    def pin(self, key: str, uid: str) -> Hold:
        """Keep an entry for a job that is being accepted, until the returned hold takes over."""
        self._expire_pins()
        self._pins[key, uid] = time.monotonic() + _PIN_SECONDS
        return self._hold(key, uid)

    def is_arriving(self, uid: str) -> bool:
        return any(uid == pinned_for for _, pinned_for in self._pins)

    def has_pins(self) -> bool:
        self._expire_pins()
        return bool(self._pins)

    async def released(self, key: str) -> None:
        # Go on if the disk is full: the time of use only orders eviction, which must still run.
        with contextlib.suppress(Unavailable):
            await self._agent.journal.write(self._touch(key))
        self._changed.set()

    @contextlib.asynccontextmanager
    async def draft(self) -> AsyncIterator[Path]:
        """Give an empty directory, which is removed afterwards unless it was committed."""
        directory = self._root / uuid.uuid4().hex[:16]
        directory.mkdir()
        try:
            yield directory
        finally:
            if all(entry.directory != directory for entry in self._entries.values()):
                await asyncio.shield(remove_tree(self._agent, directory))

    async def commit(self, key: str, directory: Path, label: str, *, synced: bool = False) -> None:
        size = await asyncio.to_thread(files.tree_size, directory)
        if self.find(key):
            return
        entry = self._entries[key] = _Entry(directory, redact_urls(label)[:200], size, now_ms())
        boot = None if synced else self._boot
        row = (key, directory.name, entry.label, size, entry.last_used, boot)
        try:
            await self._agent.journal.write(
                ("REPLACE INTO cache_entries VALUES (?,?,?,?,?,?)", row)
            )
        except Unavailable:
            self._entries.pop(key, None)
            raise
        self._changed.set()
        if not synced:
            self._unsynced.set()

    @contextlib.asynccontextmanager
    async def draft_archive(self) -> AsyncIterator[Path]:
        async with self.draft() as directory:
            yield directory / _ARCHIVE

    async def commit_archive(
        self,
        archive: Path,
        kind: str,
        source: str,
        version: str = "",
        keep: Callable[[str], Awaitable[object]] | None = None,
    ) -> str:
        """Return the key of a drafted archive. `keep` gets it before anything can remove it."""
        key = f"{kind}-{await asyncio.to_thread(files.file_digest, archive, sync=True)}"
        if keep:
            await keep(key)
        await self.commit(key, archive.parent, source, synced=True)
        row = (files.digest_of(source), key, version)
        remember = ("REPLACE INTO cache_sources VALUES (?, ?, ?)", row)
        await self._agent.journal.write(remember, self._touch(key))
        return key

    def listing(self) -> CacheListing:
        self._expire_pins()
        held = self._agent.holds.held(plugin=self._agent.plugin)
        in_use = {hold.key for hold in held} | {key for key, _ in self._pins}
        entries = [
            CacheEntry(
                key=key,
                kind=key.rpartition("-")[0],
                label=entry.label,
                path=str(entry.directory),
                size_bytes=entry.size,
                last_used=entry.last_used,
                in_use=key in in_use,
            )
            for key, entry in sorted(self._entries.items(), key=lambda pair: pair[1].last_used)
        ]
        size = sum(entry.size_bytes for entry in entries)
        return CacheListing(
            entries=entries, size_bytes=size, limit_bytes=int(self._settings.cache_size)
        )

    async def prune(self, keep_bytes: int) -> Pruned:
        """Remove unused entries, oldest first, until at most `keep_bytes` are left."""
        listing = self.listing()
        size, removed = listing.size_bytes, []
        for entry in listing.entries:
            if not entry.in_use and (size > keep_bytes or not keep_bytes or self._expired(entry)):
                size -= entry.size_bytes
                removed.append(entry)
        # There is no await since the holds were read, so no job can have taken an entry.
        gone = [self._entries.pop(entry.key).directory for entry in removed]
        await asyncio.shield(asyncio.gather(*(self._remove(directory) for directory in gone)))
        return Pruned(removed=removed, freed_bytes=listing.size_bytes - size)

    async def eviction_loop(self, release_ended_workers: Callable[[], Awaitable[None]]) -> None:
        while self._leftovers:
            await self._remove(self._leftovers.pop())
        while True:
            self._changed.clear()
            await release_ended_workers()
            await self.prune(self._settings.cache_size)
            waiting = any(key.startswith(UPLOAD) for key in self._entries)
            seconds = self._settings.lease_seconds / 2 if waiting else None
            await first_of(self._changed.wait(), seconds=seconds)
            await asyncio.sleep(0.2)  # Debounce a burst of jobs.

    async def sync_loop(self) -> None:
        while await self._unsynced.wait():
            await asyncio.sleep(_SYNC_AFTER_SECONDS)
            self._unsynced.clear()
            names = [entry.directory.name for entry in self._entries.values()]
            await asyncio.to_thread(files.sync_file_system, self._root)
            sql = "UPDATE cache_entries SET unsynced_in_boot = NULL WHERE directory = ?"
            await self._agent.journal.write(*((sql, [name]) for name in names))

    def _expired(self, entry: CacheEntry) -> bool:
        idle_seconds = (now_ms() - entry.last_used) / 1000
        unleased = entry.kind == UPLOAD and idle_seconds > self._settings.lease_seconds
        return unleased and not self.job_code.is_wanted(entry.key)

    async def _remove(self, directory: Path) -> None:
        # A rename needs no room on the disk, and leaves no row that points to half an entry.
        with contextlib.suppress(FileNotFoundError):
            renamed = directory.rename(self._root / f"removed-{uuid.uuid4().hex[:16]}")
            await remove_tree(self._agent, renamed)
        its_key = "SELECT key FROM cache_entries WHERE directory = ?"
        await self._agent.journal.write(
            (f"DELETE FROM cache_sources WHERE key IN ({its_key})", [directory.name]),
            (f"DELETE FROM job_code WHERE key IN ({its_key})", [directory.name]),
            ("DELETE FROM cache_entries WHERE directory = ?", [directory.name]),
        )

    def _hold(self, key: str, owner: str) -> Hold:
        return Hold(self._agent.plugin, owner, "cache", key)

    def _touch(self, key: str) -> Statement:
        if entry := self._entries.get(key):
            entry.last_used = now_ms()
        return "UPDATE cache_entries SET last_used = ? WHERE key = ?", (now_ms(), key)

    def _expire_pins(self) -> None:
        jobs = self._agent.find(Jobs)
        self._pins = {
            (key, uid): until
            for (key, uid), until in self._pins.items()
            if until > time.monotonic() and not (jobs and jobs.by_uid(uid))
        }
