"""Blobs as files, with their leases in the journal."""

import asyncio
import os
import shutil
import time
import uuid
from pathlib import Path

from remora.api import Journal
from remora.api.provisional import first_of


class FileBlobs:
    def __init__(self, journal: Journal, directory: Path) -> None:
        self._journal = journal
        self._directory = directory
        self._being_written: set[str] = set()
        self._added = asyncio.Event()
        directory.mkdir(exist_ok=True)

    async def put(self, name: str, source: Path, ttl: float) -> None:
        file = uuid.uuid4().hex
        self._being_written.add(file)
        try:
            await asyncio.to_thread(_copy_durably, source, self._directory / file)
            await self._journal.write(
                (
                    "INSERT INTO embedded_blobs VALUES (?1, ?2, ?3) "
                    "ON CONFLICT DO UPDATE SET file = ?2, expires = max(expires, ?3)",
                    (name, file, time.time() + ttl),
                )
            )
        finally:
            self._being_written.discard(file)
            self._added.set()

    async def fetch(self, name: str, target: Path) -> bool:
        sql = "SELECT file FROM embedded_blobs WHERE name = ? AND expires > ?"
        rows = self._journal.read(sql, name, time.time())
        if not rows:
            return False
        # Opened before the first await, so that an expiry cannot delete the file first.
        with (self._directory / rows[0][0]).open("rb") as blob:
            await asyncio.to_thread(shutil.copyfile, f"/proc/self/fd/{blob.fileno()}", target)
        return True

    async def lease(self, name: str, ttl: float) -> bool:
        sql = "UPDATE embedded_blobs SET expires = max(expires, ?) WHERE name = ? AND expires > ?"
        now = time.time()
        return bool(await self._journal.write((sql, (now + ttl, name, now))))

    async def names(self) -> list[str]:
        sql = "SELECT name FROM embedded_blobs WHERE expires > ?"
        return [name for (name,) in await self._journal.scan(sql, time.time())]

    async def expire(self) -> None:
        """Delete each blob when its last lease ends, and any file that no blob refers to."""
        while True:
            self._added.clear()
            await self._remove_unleased_files()
            [(soonest,)] = self._journal.read("SELECT min(expires) FROM embedded_blobs")
            await first_of(self._added.wait(), seconds=soonest and soonest - time.time())
            if soonest and soonest <= time.time():
                sql = "DELETE FROM embedded_blobs WHERE expires <= ?"
                await self._journal.write((sql, [time.time()]))

    async def _remove_unleased_files(self) -> None:
        present = await asyncio.to_thread(os.listdir, self._directory)
        wanted = {file for (file,) in self._journal.read("SELECT file FROM embedded_blobs")}
        for file in set(present) - wanted - self._being_written:
            await asyncio.to_thread((self._directory / file).unlink, missing_ok=True)


def _copy_durably(source: Path, target: Path) -> None:
    shutil.copyfile(source, target)
    with target.open("rb") as copy:
        os.fsync(copy.fileno())
