"""From a URI to unpacked files, and from files to a URI that Ray's workers can fetch."""

import asyncio
import time
import urllib.parse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from remora.api import (
    Agent,
    Download,
    Fetched,
    Hold,
    Job,
    JobFailure,
    Package,
    Setup,
    Step,
    Unavailable,
    remove_tree,
)
from remora.api.provisional import Contribution, StoredPackage
from remora_plugins.runtime_env import files
from remora_plugins.runtime_env.cache import Cache
from remora_plugins.runtime_env.commands import program_command
from remora_plugins.runtime_env.keyed_lock import KeyedLock
from remora_plugins.runtime_env.registry import Registry, call_accept, call_untimed, redacted
from remora_plugins.runtime_env.settings import RuntimeEnvSettings
from remora_plugins.runtime_env.uploads import PREFIX, Uploads, named_by_content

_FIRST_RETRY_SECONDS = 0.5


def file_name(uri: str) -> str:
    return urllib.parse.unquote(uri.partition("?")[0].partition("#")[0]).rpartition("/")[2]


def is_wheel(uri: str) -> bool:
    return file_name(uri).endswith(".whl")


class PackageService:
    """Implements `Packages`, and a `Setup`'s `unpack` and `share`."""

    def __init__(self, agent: Agent, cache: Cache, uploads: Uploads, registry: Registry) -> None:
        self._agent = agent
        self._settings = agent.settings(RuntimeEnvSettings)
        self._cache = cache
        self._uploads = uploads
        self._registry = registry
        self._locks = KeyedLock()

    async def stored(self) -> list[StoredPackage]:
        return await self._uploads.stored()

    async def accept(self, uri: str, job: Job, field: str) -> Sequence[Hold]:
        scheme = self._registry.scheme(uri, field)
        return await call_accept(scheme, uri, job) if scheme.item.accept else ()

    async def restore(self, uri: str, job: Job) -> str:
        if not uri.lower().startswith(PREFIX):
            return uri
        return PREFIX + await self._uploads.restore(uri[len(PREFIX) :], job)

    async def unpack(self, uri: str, setup: Setup, owner: str) -> Package:
        scheme = self._registry.scheme(uri)
        path, digest = await self._fetch(scheme, uri, setup, owner)
        if path.is_dir():
            return Package(uri=uri, directory=path)
        digest = digest or await asyncio.to_thread(files.file_digest, path)
        layout = (
            "wheel" if is_wheel(uri) else "strip" if scheme.item.strip_top_directory else "keep"
        )

        async def fill(step: Step) -> None:
            what, program = f"Unpacking {redacted(uri)}", program_command("unpack")
            await step.run(what, *program, path, step.directory, layout, *self._limits())
            await remove_tree(self._agent, step.directory / "unpacking")

        digest = files.digest_of(digest, layout)
        entry = await setup.cached(f"files-{digest}", uri, fill)
        return Package(uri=uri, directory=entry / "files", digest=digest)

    async def share(self, package: Package, setup: Setup, owner: str) -> str:
        job, name = setup.job, package.uri.removeprefix(PREFIX)
        if job is None or job.ray_address is None:
            return package.uri
        # Ray's own unpacking knows only plain zips in every version, and caches them by name.
        is_plain = package.digest and (package.directory.parent / "plain").exists()
        if is_plain and named_by_content(name) and name.endswith(".zip"):
            key = await self._uploads.copy_for(name, job, None, owner)
        else:
            digest = package.digest or await asyncio.to_thread(
                files.tree_version, package.directory
            )

            async def fill(step: Step) -> None:
                what, archive = f"Packing {redacted(package.uri)}", step.directory / "archive"
                await step.run(
                    what, *program_command("pack"), package.directory, archive, *self._limits()
                )
                files.check_size(
                    archive.stat().st_size,
                    self._settings.max_package_size,
                    f"Packed for Ray's workers, {redacted(package.uri)}",
                )

            name, key = f"_ray_pkg_{digest[:40]}.zip", f"packed-{digest}"
            await setup.cached(key, package.uri, fill)
        await self._uploads.share(name, key, job)
        return PREFIX + name

    def _limits(self) -> tuple[str, str]:
        return str(self._settings.max_unpacked_size), str(self._settings.max_entries)

    async def _fetch(
        self, scheme: Contribution, uri: str, setup: Setup, owner: str
    ) -> tuple[Path, str | None]:
        """One fetch of a URI at a time. Failures are not shared, because credentials differ."""
        wanted_at = time.monotonic()
        async with (lock := self._locks.get(uri)), self._cache.draft_archive() as target:
            key, version = self._cache.source(uri) or ("", None)
            if uri.startswith(PREFIX) or not (key and await self._cache.use(key, owner)):
                key, version = "", None
            if not key or lock.last_done < wanted_at:
                download = Download(
                    uri, target, version, int(self._settings.max_package_size), setup
                )
                fetched = await self._with_retries(scheme, download)
                if fetched.path:
                    return fetched.path, fetched.digest
                if target.exists():
                    files.check_size(target.stat().st_size, download.max_bytes, redacted(uri))
                    keep, version = partial(self._cache.use, owner=owner), fetched.version
                    key = await self._cache.commit_archive(target, "download", uri, version, keep)
                lock.last_done = time.monotonic()
        if not (archive := self._cache.archive(key)):
            raise JobFailure(f"The plugin {scheme.plugin!r} fetched nothing for {redacted(uri)}.")
        return archive, key.rpartition("-")[2]

    async def _with_retries(self, scheme: Contribution, download: Download) -> Fetched:
        for number in range(self._settings.download_tries):
            await asyncio.sleep(number and _FIRST_RETRY_SECONDS * 2 ** (number - 1))
            try:
                fetched: Fetched = await call_untimed(
                    scheme, scheme.item.fetch, download, returns=Fetched
                )
            except Unavailable as error:
                problem = f"{redacted(download.uri)} could not be fetched: {error}"
                download.target.unlink(missing_ok=True)
            else:
                return fetched
        if download.version is None:
            raise JobFailure(problem)
        download.setup.say(f"{problem} The copy in the cache is used.")
        return Fetched()
