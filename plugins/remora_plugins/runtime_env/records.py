"""The cache's tables, and what its routes say about it."""

import msgspec

MIGRATIONS = [
    """
    -- An entry exists once it has a row. A directory without one is a build that was cut short.
    CREATE TABLE cache_entries (
        key TEXT PRIMARY KEY,
        directory TEXT NOT NULL,
        label TEXT NOT NULL,
        size INTEGER NOT NULL,
        last_used INTEGER NOT NULL,
        unsynced_in_boot TEXT
    ) WITHOUT ROWID;

    -- Which archive a package's name or a URI last stood for.
    CREATE TABLE cache_sources (
        source TEXT PRIMARY KEY, key TEXT NOT NULL, version TEXT NOT NULL
    ) WITHOUT ROWID;
    CREATE INDEX cache_sources_by_key ON cache_sources (key);
    """,
    """
    -- The cached upload that each package's name stood for when a job was accepted.
    CREATE TABLE job_code (
        uid TEXT NOT NULL, name TEXT NOT NULL, key TEXT NOT NULL, UNIQUE (uid, name)
    );
    CREATE INDEX job_code_by_key ON job_code (key);
    """,
]


class CacheEntry(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    kind: str
    label: str
    path: str
    size_bytes: int
    last_used: int
    in_use: bool


class CacheListing(msgspec.Struct, frozen=True, kw_only=True):
    """`entries` has the least recently used first."""

    entries: list[CacheEntry]
    size_bytes: int
    limit_bytes: int


class Pruned(msgspec.Struct, frozen=True, kw_only=True):
    removed: list[CacheEntry]
    freed_bytes: int
