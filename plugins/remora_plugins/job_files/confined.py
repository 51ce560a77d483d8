"""Reading a job's directory, and nothing outside it. All of this blocks."""

import contextlib
import io
import os
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from msgspec.structs import replace

from remora.api import BadRequest, JobFile, NotFound, RemoraError
from remora.api.provisional import TreeEntry, mount_id, walk_tree


class NoSuchFile(NotFound):
    code = "no_such_file"

    def __init__(self, path: PurePosixPath) -> None:
        super().__init__(
            f"The job has no file {str(path)[:200]!r}; links and mounts that lead outside its "
            "directory are not followed."
        )


class Unreadable(RemoraError):
    status = 403
    code = "unreadable"


def checked_path(text: str) -> PurePosixPath:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or "\0" in text:
        raise BadRequest(f"The path {text[:200]!r} does not stay inside the job's directory.")
    return path


def open_file(root: Path, path: PurePosixPath) -> io.FileIO:
    with _found(root, path) as (handle, _):
        mode = os.stat(handle).st_mode
        if stat.S_ISDIR(mode):
            raise BadRequest(f"{str(path)[:200]!r} is a directory; list it with /files?path=.")
        if not stat.S_ISREG(mode):
            raise NoSuchFile(path)
        return io.FileIO(handle)


def list_files(root: Path, path: PurePosixPath) -> Iterator[JobFile]:
    """Yield what is at `path` or below it. Only a link that `path` itself names is followed."""
    if not path.parts and not os.path.lexists(root):
        return
    with _found(root, path) as (_, top):
        real_root = root.resolve()

    def as_listed(real: Path) -> PurePosixPath | None:
        if real.is_relative_to(top):
            return path / real.relative_to(top)
        return (
            PurePosixPath(real.relative_to(real_root)) if real.is_relative_to(real_root) else None
        )

    previous = ""
    for entry in walk_tree(top):
        has_content, previous = previous.startswith(f"{entry.path}/"), entry.path
        listed = path / entry.path.partition("/")[2]
        if has_content or not listed.parts:
            continue
        with contextlib.suppress(FileNotFoundError):  # The job may still be running.
            if file := _describe(entry, listed):
                if file.type == "link":
                    target = as_listed(Path(os.path.realpath(top.parent / entry.path)))
                    relative = target and os.path.relpath(f"/{target}", f"/{listed.parent}")
                    file = replace(file, target=relative and _as_text(relative))
                yield file


def _describe(entry: TreeEntry, listed: PurePosixPath) -> JobFile | None:
    text = _as_text(str(listed))
    encoded = None if text == str(listed) else quote(os.fsencode(listed))
    if entry.kind != "other":
        return JobFile(path=text, encoded_path=encoded, type=entry.kind)
    found = os.lstat(entry.name, dir_fd=entry.parent)
    if stat.S_ISLNK(found.st_mode):
        return JobFile(path=text, encoded_path=encoded, type="link")
    if not stat.S_ISREG(found.st_mode):
        return None
    return JobFile(
        path=text,
        encoded_path=encoded,
        type="file",
        size_bytes=found.st_size,
        modified_time=found.st_mtime_ns // 1_000_000,
        executable=bool(found.st_mode & stat.S_IXUSR),
    )


def _as_text(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


@contextlib.contextmanager
def _found(root: Path, path: PurePosixPath) -> Iterator[tuple[str, Path]]:
    """Give a name that stays with what `path` leads to, and its real path.

    What was opened is checked, and not the way to it, which the job can change meanwhile. O_PATH
    opens nothing for real, so a pipe or a device is none the wiser.
    """
    with contextlib.ExitStack() as descriptors:
        try:
            above = os.open(root.parent, os.O_PATH)
            descriptors.callback(os.close, above)
            top = os.open(root, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
            descriptors.callback(os.close, top)
            found = os.open(path, os.O_PATH, dir_fd=top)
            descriptors.callback(os.close, found)
            real_root, real = (Path(os.readlink(f"/proc/self/fd/{fd}")) for fd in (top, found))
        except OSError:
            raise NoSuchFile(path) from None
        if not real.is_relative_to(real_root) or mount_id(found) != mount_id(above):
            raise NoSuchFile(path)
        try:
            yield f"/proc/self/fd/{found}", real
        except PermissionError:
            raise Unreadable(f"The job has made {str(path)[:200]!r} unreadable.") from None
