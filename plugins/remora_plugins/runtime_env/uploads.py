"""`gcs://` packages: in the store under leases, and as a copy here while a job holds them."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterable, Awaitable, Callable
from pathlib import Path
from typing import NamedTuple, Self

from remora.api import Agent, BadRequest, Blobs, Hold, Job, Jobs, NotFound, RayClusters, Unavailable
from remora.api.provisional import StoredPackage, array_id_of, home_cluster
from remora_plugins.runtime_env import files
from remora_plugins.runtime_env.cache import UPLOAD, Cache
from remora_plugins.runtime_env.keyed_lock import KeyedLock
from remora_plugins.runtime_env.settings import RuntimeEnvSettings

PREFIX = "gcs://"

_NAME = re.compile(r"\w[\w.+!-]{0,199}", re.ASCII)
_NAMED_BY_CONTENT = re.compile(r"_ray_pkg_[0-9a-f]{16,}\.[a-z.]+")
# Renewing is also how the loss of a package is noticed, so even a long lease is renewed often.
_LONGEST_RENEWAL_SECONDS = 10.0


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise BadRequest(
            f"The package name {name[:80]!r} is not 1 to 200 letters, digits and '_.+!-'."
        )
    return name


def named_by_content(name: str) -> bool:
    return bool(_NAMED_BY_CONTENT.fullmatch(name))


class Lease(NamedTuple):
    """A job's reference to a package in the store, or in the Ray cluster at `address`."""

    name: str
    key: str
    address: str = ""

    @classmethod
    def of(cls, hold: Hold) -> Self:
        return cls(*hold.key.split(" "))


class Uploads:
    def __init__(self, agent: Agent, cache: Cache) -> None:
        self._agent = agent
        self._cache = cache
        self._settings = agent.settings(RuntimeEnvSettings)
        self._locks = KeyedLock()
        self._wanted = asyncio.Event()

    async def put(self, name: str, content: AsyncIterable[bytes]) -> None:
        limit = self._settings.max_package_size
        async with self._cache.draft_archive() as archive:
            await files.write_stream(content, archive, limit, f"The package {name}")
            async with self._locks.get(name):
                await self._agent.store.blobs.put(name, archive, self._settings.lease_seconds)
                await self._cache.commit_archive(archive, UPLOAD, PREFIX + name)

    async def exists(self, name: str) -> bool:
        """Add a reference that expires. A package that a job holds is put back if it was lost."""
        if await self._agent.store.blobs.lease(name, self._settings.lease_seconds):
            return True
        held = [lease for lease in self._leases() if lease.name == name and not lease.address]
        return bool(held) and await self._renew(held[0])

    async def accept(self, name: str, job: Job) -> list[Hold]:
        """Return the holds that keep the package, as it is now, until the job ends."""
        holds: list[Hold] = []

        async def keep(key: str) -> None:
            holds[:] = [self._cache.pin(key, job.uid), self._hold(Lease(name, key), job)]

        of_array = self._copy_of_its_array(name, job)
        try:
            if of_array:
                await keep(of_array)
            elif await self.exists(name):
                await self._copy(name, "", keep)
            else:
                raise NotFound
        except NotFound:
            raise BadRequest(_missing(name)) from None
        except Unavailable:
            # Jobs are accepted during an outage of the store, if their packages are here.
            if not (known := self._cache.source(PREFIX + name)):
                raise
            await keep(known[0])
        if not of_array:
            await self._cache.job_code.note(job, name, holds[0].key, self._cache.is_arriving)
        self._wanted.set()
        return holds

    async def restore(self, name: str, job: Job) -> str:
        """Return a name under which the store has the package as a job was accepted with it."""
        key = self._cache.job_code.key_of(job, name)
        if (named_by_content(name) or key is None) and await self.exists(name):
            return name
        if key is None and named_by_content(name):
            key, _ = self._cache.source(PREFIX + name) or (None, None)
        if not (key and (archive := self._cache.archive(key))):
            raise NotFound(
                f"The upload {PREFIX}{name} has expired, and is not in the node's cache."
            )
        self._cache.pin(key, "a rerun")
        if not named_by_content(name):  # That name may stand for other content by now.
            name = f"_ray_pkg_{key[-40:]}{'.whl' if name.endswith('.whl') else '.zip'}"
        async with self._locks.get(name):
            await self._agent.store.blobs.put(name, archive, self._settings.lease_seconds)
        return name

    async def copy_for(self, name: str, job: Job | None, address: str | None, owner: str) -> str:
        """Return the key of the copy that a job was accepted with, or else of a new one."""
        if job and (key := self._copy_held_by(name, job)):
            return key
        other = "" if job else self._other_cluster(address)
        return await self._copy(name, other, lambda key: self._cache.use(key, owner))

    async def share(self, name: str, key: str, job: Job) -> None:
        """Keep a cached archive where the job's workers look for it, until the job ends."""
        lease = Lease(name, key, self._other_cluster(job.ray_address))
        if lease not in self._leases(job.uid):
            # In this order, so that an interruption leaves no lease without its copy.
            await self._cache.use(key, job.uid)
            await self._agent.holds.take([self._hold(lease, job)])
        self._wanted.set()
        # Renewals put it there once the cluster answers, and the job may not need it before.
        await self._renew_if_possible(lease)

    async def stored(self) -> list[StoredPackage]:
        jobs = self._agent.find(Jobs)
        holders: dict[str, set[str]] = {}
        for hold in self._holds():
            if jobs and (job := jobs.by_uid(hold.owner)):
                holders.setdefault(Lease.of(hold).name, set()).add(job.id)
        return [
            StoredPackage(uri=PREFIX + n, size_bytes=self._size(n), jobs=sorted(holders.get(n, ())))
            for n in sorted(await self._agent.store.blobs.names())
        ]

    async def renewal_loop(self) -> None:
        renewing: dict[Lease, asyncio.Task[None]] = {}
        while True:
            self._wanted.clear()
            leases = self._leases()
            # Each has its own task, so that a large upload lets no other lease run out.
            renewing = {lease: task for lease, task in renewing.items() if not task.done()}
            for lease in leases - renewing.keys():
                renewing[lease] = self._agent.spawn(self._renew_if_possible(lease))
            if not leases and not self._cache.has_pins():
                await self._wanted.wait()
            await asyncio.sleep(min(self._settings.lease_seconds / 4, _LONGEST_RENEWAL_SECONDS))

    def _copy_held_by(self, name: str, job: Job) -> str | None:
        keys = (lease.key for lease in self._leases(job.uid) if lease.name == name)
        return next((key for key in keys if self._cache.find(key)), None)

    def _copy_of_its_array(self, name: str, job: Job) -> str | None:
        """The store may have lost the package since, or have other content under that name."""
        if not job.element:
            return None
        array = self._agent.require(Jobs).get(array_id_of(job))
        return self._copy_held_by(name, array) if array and array.array else None

    async def _renew_if_possible(self, lease: Lease) -> None:
        with contextlib.suppress(Unavailable):
            await self._renew(lease)

    async def _renew(self, lease: Lease) -> bool:
        blobs, seconds = self._blobs(lease.address), self._settings.lease_seconds
        if await blobs.lease(lease.name, seconds):
            return True
        async with self._locks.get(lease.name):
            if await blobs.lease(lease.name, seconds):
                return True
            if archive := self._cache.archive(lease.key):
                await blobs.put(lease.name, archive, seconds)
            return archive is not None

    async def _copy(self, name: str, address: str, keep: Callable[[str], Awaitable[object]]) -> str:
        async with self._locks.get(name):
            known = self._cache.source(PREFIX + name)
            # Any other name may have been given new content through another agent.
            if known and (named_by_content(name) or not self._agent.store.shared):
                await keep(known[0])
                if self._cache.find(known[0]):
                    return known[0]
            async with self._cache.draft_archive() as archive:
                if not await self._blobs(address).fetch(name, archive):
                    raise NotFound(_missing(name))
                return await self._cache.commit_archive(archive, UPLOAD, PREFIX + name, keep=keep)

    def _other_cluster(self, address: str | None) -> str:
        """Return the address, or "" if packages for it are in the agent's own store."""
        home = home_cluster(self._agent)
        is_store = home and home.address == address
        return "" if is_store else address or ""

    def _blobs(self, address: str) -> Blobs:
        agent = self._agent
        return agent.require(RayClusters).at(address).blobs if address else agent.store.blobs

    def _size(self, name: str) -> int | None:
        known = self._cache.source(PREFIX + name)
        archive: Path | None = self._cache.archive(known[0]) if known else None
        return archive.stat().st_size if archive else None

    def _hold(self, lease: Lease, job: Job) -> Hold:
        return Hold(self._agent.plugin, job.uid, "package", " ".join(lease))

    def _holds(self, owner: str | None = None) -> list[Hold]:
        held = self._agent.holds.held(plugin=self._agent.plugin, owner=owner)
        return [hold for hold in held if hold.kind == "package"]

    def _leases(self, owner: str | None = None) -> set[Lease]:
        return {Lease.of(hold) for hold in self._holds(owner)}


def _missing(name: str) -> str:
    return f"The package {PREFIX}{name} does not exist, or has expired; upload it again."
