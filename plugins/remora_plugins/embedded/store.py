"""Small records, in a table of the journal."""

from collections.abc import Sequence

import msgspec

from remora.api import Blobs, Journal


class EmbeddedStore:
    kind = "embedded"
    shared = False

    def __init__(self, journal: Journal, blobs: Blobs) -> None:
        self._journal = journal
        self.blobs = blobs

    async def ping(self) -> None:
        await self.get("")

    async def get(self, key: str) -> bytes | None:
        rows = self._journal.read("SELECT value FROM embedded_records WHERE key = ?", key)
        return rows[0][0] if rows else None

    async def get_many(self, keys: Sequence[str]) -> dict[str, bytes]:
        sql = "SELECT key, value FROM embedded_records WHERE key IN (SELECT atom FROM json_each(?))"
        return dict(await self._journal.scan(sql, msgspec.json.encode(keys).decode()))

    async def put(self, key: str, value: bytes, *, overwrite: bool = True) -> bool:
        update = ("UPDATE embedded_records SET value = ? WHERE key = ?", (value, key))
        insert = ("INSERT OR IGNORE INTO embedded_records VALUES (?, ?)", (key, value))
        return bool(await self._journal.write(*([update, insert] if overwrite else [insert])))

    async def delete(self, key: str) -> None:
        await self._journal.write(("DELETE FROM embedded_records WHERE key = ?", [key]))

    async def keys(self, prefix: str) -> list[str]:
        sql = "SELECT key FROM embedded_records WHERE key >= ?1 AND substr(key, 1, length(?1)) = ?1"
        return [key for (key,) in await self._journal.scan(sql, prefix)]
