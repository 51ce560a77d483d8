"""The guard around the cluster store: a time limit on each call, and no waiting in an outage."""

import asyncio
import errno
import logging
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

from remora.api import Store, StoreRefused, Unavailable, redact_urls
from remora.api.provisional import exhaustion
from remora.discovery import describe
from remora.host.errors import StartupError

log = logging.getLogger("remora")
T = TypeVar("T")

_PROBE_SECONDS = 0.5


class GuardedStore:
    def __init__(self, store: Store, address: str | None, timeout: float) -> None:
        self._store = store
        self._timeout = timeout
        self._down = asyncio.Event()
        self._ever_answered = False
        self.kind = store.kind
        self.shared = store.shared
        self.address = address and redact_urls(address)
        self.blobs = _GuardedBlobs(self, store)
        self.problem: str | None = None

    async def probe(self) -> None:
        """Try the store once. A refusal before it has ever worked is a fault of our set-up."""
        try:
            await self._timed(self._store.ping, self._timeout)
        except Unavailable as error:
            if isinstance(error, StoreRefused) and not self._ever_answered:
                raise StartupError(str(error)) from None
            self._went_down(error)
        except (Exception, SystemExit) as error:
            self._went_down(Unavailable(f"The {self.kind} store failed: {describe(error)}."))
        else:
            if self.problem:
                log.info("The store at %s answers.", self.address)
            self._ever_answered, self.problem = True, None
            self._down.clear()

    async def watch(self) -> None:
        """Probe during outages only, so that an idle agent sends nothing."""
        while True:
            await self._down.wait()
            await self.probe()
            await asyncio.sleep(_PROBE_SECONDS)

    async def guard(self, call: Callable[[], Awaitable[T]], *, bulk: bool = False) -> T:
        # The embedded store is on our own disk, so it has no outages and needs no time limit.
        if not self.shared:
            return await call()
        if self.problem:
            raise Unavailable(self.problem)
        try:
            return await self._timed(call, None if bulk else self._timeout)
        except Unavailable as error:
            if shortage := exhaustion(error):
                raise shortage from None  # The store is fine, and the next call may work.
            self._went_down(error)
            raise

    async def ping(self) -> None:
        await self.guard(self._store.ping)

    async def get(self, key: str) -> bytes | None:
        return await self.guard(lambda: self._store.get(key))

    async def get_many(self, keys: Sequence[str]) -> dict[str, bytes]:
        return await self.guard(lambda: self._store.get_many(keys)) if keys else {}

    async def put(self, key: str, value: bytes, *, overwrite: bool = True) -> bool:
        return await self.guard(lambda: self._store.put(key, value, overwrite=overwrite))

    async def delete(self, key: str) -> None:
        await self.guard(lambda: self._store.delete(key))

    async def keys(self, prefix: str) -> list[str]:
        return await self.guard(lambda: self._store.keys(prefix))

    async def _timed(self, call: Callable[[], Awaitable[T]], seconds: float | None) -> T:
        try:
            async with asyncio.timeout(seconds if self.shared else None):
                return await call()
        except TimeoutError:
            raise Unavailable(f"The store at {self.address} does not answer in time.") from None
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise  # Our own disk, which a blob was fetched to: the store is fine.
            raise Unavailable(f"The store at {self.address} cannot be reached: {error}.") from None

    def _went_down(self, error: Unavailable) -> None:
        if not self.problem:
            log.warning("%s The agent keeps trying, and local jobs carry on.", error)
        self.problem = redact_urls(str(error))
        self._down.set()


class _GuardedBlobs:
    def __init__(self, guarded: GuardedStore, store: Store) -> None:
        self._guard = guarded.guard
        self._blobs = store.blobs

    async def put(self, name: str, source: Path, ttl: float) -> None:
        await self._guard(lambda: self._blobs.put(name, source, ttl), bulk=True)

    async def fetch(self, name: str, target: Path) -> bool:
        return await self._guard(lambda: self._blobs.fetch(name, target), bulk=True)

    async def lease(self, name: str, ttl: float) -> bool:
        return await self._guard(lambda: self._blobs.lease(name, ttl))

    async def names(self) -> list[str]:
        return await self._guard(self._blobs.names)
