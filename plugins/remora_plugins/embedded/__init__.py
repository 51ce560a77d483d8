"""The store of an agent that runs alone: records in the journal, and blobs beside it."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from remora.api import Agent, Store, hookimpl
from remora_plugins.embedded.blobs import FileBlobs
from remora_plugins.embedded.store import EmbeddedStore

REMORA_API = 1

_MIGRATIONS = [
    """
    CREATE TABLE embedded_records (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE embedded_blobs (name TEXT PRIMARY KEY, file TEXT NOT NULL, expires REAL NOT NULL);
    """
]


@hookimpl
def journal_migrations() -> Sequence[str]:
    return _MIGRATIONS


@hookimpl
def open_store(agent: Agent, address: str | None) -> AbstractAsyncContextManager[Store] | None:
    if address is not None:
        return None
    blobs = FileBlobs(agent.journal, agent.state_dir / "blobs")
    agent.supervise(blobs.expire)
    return nullcontext(EmbeddedStore(agent.journal, blobs))
