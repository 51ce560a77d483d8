"""Copying a job's files into a local directory. No listed path or link can escape it."""

from __future__ import annotations

import math
import os
import posixpath
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from remora.atomic_files import replacing
from remora.client.retry import Retry
from remora.model.errors import Conflict, NotFound, RemoraError
from remora.model.job_files import JobFile
from remora.model.jobs import Job

if TYPE_CHECKING:
    from remora.client import Client

_PROBLEMS_NAMED = 5
# File timestamps come from a coarse clock, which lags by up to this.
_CLOCK_TICK_MS = 10


class Download:
    def __init__(
        self, client: Client, retry: Retry, job: Job, route: str, to: Path, *, force: bool
    ) -> None:
        self._client = client
        self._retry = retry
        self._job = job
        self._started = min((a.start_time for a in job.attempts if a.start_time), default=math.inf)
        self._route = route
        self._to = to
        self._force = force

    def run(self, paths: Sequence[str]) -> list[Path]:
        """A file that cannot be copied is reported at the end, after the others are copied."""
        files = (file for path in paths or [""] for file in self._client.files(self._job.id, path))
        listed = {file.exact_path: file for file in files}
        try:
            self._to.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Conflict(f"Cannot download to {self._to}: {error.strerror}.") from None
        copies, problems = [], []
        for path, file in listed.items():
            try:
                if self._copy(path, file):
                    copies.append(self._to / path)
            except OSError as error:
                problems.append(f"{file.path!r}: {error.strerror or error}.")
            except RemoraError as error:
                if error.code == "no_such_file":
                    self._client.notify(f"Skipped {file.path!r}, which is no longer there.")
                elif error.code == "unreadable":
                    problems.append(str(error))
                else:
                    raise
        if problems:
            summary = f"Could not download {len(problems)} of {len(listed)} files to {self._to}:"
            raise RemoraError("\n".join([summary, *problems[:_PROBLEMS_NAMED]]))
        return copies

    def _copy(self, path: str, file: JobFile) -> bool:
        if file.type == "mount" or (file.type == "link" and not _stays_inside(path, file.target)):
            self._client.notify(f"Skipped the {file.type} {file.path!r}, which leads outside.")
            return False
        if {"", ".", ".."} & set(path.split("/")) or "\0" in path:
            raise OSError("The path leads outside")
        copy = self._to / path
        if self._is_from_working_dir(file) and self._is_behind_a_link(path):
            return False  # The upload has followed that link.
        self._make_directory(copy if file.type == "directory" else copy.parent)
        if file.type == "link":
            with replacing(copy) as draft:
                draft.symlink_to(file.target or "")
        elif file.type == "file" and not _is_up_to_date(copy, file):
            if self._is_newer(copy, file) and not self._force:
                self._client.notify(f"Skipped {file.path!r}, which is newer here; see --force.")
                return False
            with replacing(copy) as draft:
                draft.touch(_mode_for(copy, file), exist_ok=False)
                with draft.open("wb") as output:
                    self._fetch(path, output)
                os.utime(draft, ns=((file.modified_time or 0) * 1_000_000,) * 2)
        return True

    def _is_from_working_dir(self, file: JobFile) -> bool:
        return file.type == "file" and (file.modified_time or 0) < self._started - _CLOCK_TICK_MS

    def _is_behind_a_link(self, path: str) -> bool:
        copy = self._to / path
        return copy.is_file() and copy.resolve() != self._to.resolve() / path

    def _is_newer(self, copy: Path, file: JobFile) -> bool:
        """A file of the `working_dir` is as old as the upload, whenever it was unpacked."""
        theirs = self._job.start_time if self._is_from_working_dir(file) else file.modified_time
        return _is_plain_file(copy) and copy.stat().st_mtime_ns // 1_000_000 > (theirs or 0)

    def _make_directory(self, directory: Path) -> None:
        step = self._to
        for name in directory.relative_to(self._to).parts:
            step /= name
            if step.is_symlink():
                raise OSError(f"{step} is a link, which a download does not follow")
            step.mkdir(exist_ok=True)

    def _fetch(self, path: str, output: BinaryIO) -> None:
        route, version = f"{self._route}/{self._client.quote(path)}", ""
        while True:
            with self._retry.attempt():
                have = output.tell()
                headers = {"Range": f"bytes={have}-", "If-Range": version} if have else {}
                with self._client.stream("GET", route, headers=headers) as reply:
                    version = reply.headers.get("ETag", "")
                    if "Content-Range" not in reply.headers:
                        output.truncate(output.seek(0))
                    for chunk in reply:
                        self._retry.reset()
                        output.write(chunk)
                return


def download_elements(
    client: Client,
    array: Job,
    to: Path,
    paths: Sequence[str],
    copy: Callable[[Job, Path, Sequence[str]], list[Path]],
) -> list[Path]:
    """An element that lacks a path, as one that failed early will, does not hold up the others."""
    copies, problems, listed, found = [], [], 0, set()
    for element in client.elements(array.id):
        listed += 1
        if element.status.final and element.files is None and element.policy.keep_files:
            continue  # It has left nothing.
        for path in paths or [""]:
            try:
                copies += copy(element, to / element.id.rpartition("_")[2], [path])
                found.add(path)
            except NotFound as error:
                client.notify(f"Skipped {element.id!r}: {error}")
            except RemoraError as error:
                problems.append(f"{element.id}: {error}")
    if array.array and (lacking := array.array.succeeded - listed) > 0:
        client.notify(f"At least {lacking} elements are not listed, and may have been deleted.")
    if problems:
        summary = f"Could not download all files of {array.id!r}:"
        raise RemoraError("\n".join([summary, *problems[:_PROBLEMS_NAMED]]))
    if absent := [repr(path) for path in paths if path and path not in found]:
        raise NotFound(f"No element of {array.id!r} has {' or '.join(absent)}.")
    return copies


def _stays_inside(link: str, target: str | None) -> bool:
    """Only a target in normal form can be judged by its text: `a/..` depends on what `a` is."""
    if not target or "\0" in target or target != posixpath.normpath(target):
        return False
    end = posixpath.normpath(posixpath.join(posixpath.dirname(link), target))
    return not posixpath.isabs(end) and end.partition("/")[0] != ".."


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _mode_for(copy: Path, file: JobFile) -> int:
    """Keep the permissions of the file that is replaced, so that a private one stays private."""
    readers = copy.stat().st_mode & 0o666 | 0o600 if _is_plain_file(copy) else 0o666
    return readers | (readers & 0o444) >> 2 if file.executable else readers


def _is_up_to_date(copy: Path, file: JobFile) -> bool:
    if not _is_plain_file(copy):
        return False
    found = copy.stat()
    return (found.st_size, found.st_mtime_ns / 1_000_000) == (file.size_bytes, file.modified_time)
