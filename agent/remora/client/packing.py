"""Choosing a directory's files by Ray's rules, and writing them into a zip."""

import hashlib
import os
import stat
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pathspec

from remora.api import BadRequest

_CHUNK_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Member:
    """A file, or an empty directory, whose `name` in the archive ends with a slash."""

    name: str
    path: Path


class _Rules:
    """One list of patterns. As in Ray, and unlike git, a `!` undoes nothing of another list."""

    def __init__(self, patterns: Sequence[str], prefix: str, source: object) -> None:
        try:
            self._spec = pathspec.GitIgnoreSpec.from_lines(patterns)
        except ValueError as error:
            raise BadRequest(f"{source} has a bad pattern: {error}.") from None
        self._prefix = prefix
        self._has_exceptions = any(pattern.include is False for pattern in self._spec.patterns)

    def exclude(self, name: str, *, directory: bool) -> bool:
        relative = name.removeprefix(self._prefix)
        # With no exception to look for, an ignored tree need not be walked at all.
        whole_tree = directory and not self._has_exceptions
        return self._spec.match_file(f"{relative}/" if whole_tree else relative)


def members(root: Path, excludes: Sequence[str], prefix: str = "") -> list[Member]:
    """Return what to pack of a directory, in a fixed order, each name behind `prefix`."""
    return list(_walk(root, prefix, [_Rules(excludes, prefix, "excludes")], frozenset()))


def _walk(
    directory: Path, prefix: str, rules: list[_Rules], above: frozenset[Path]
) -> Iterator[Member]:
    real = directory.resolve()
    if real in above:
        return  # Links are followed, and this one leads back up.
    rules = [*rules, *_rules_in(directory, prefix)]
    paths = sorted(directory.iterdir())
    if prefix and not paths:
        yield Member(prefix, directory)
    for path in paths:
        name, is_directory = prefix + path.name, os.path.isdir(path)
        if any(each.exclude(name, directory=is_directory) for each in rules):
            continue
        if is_directory:
            yield from _walk(path, f"{name}/", rules, above | {real})
        elif path.is_file():
            yield Member(name, path)


def _rules_in(directory: Path, prefix: str) -> Iterator[_Rules]:
    use_git = os.environ.get("RAY_RUNTIME_ENV_IGNORE_GITIGNORE") != "1"
    for name in (".gitignore", ".rayignore") if use_git else (".rayignore",):
        if (file := directory / name).is_file():
            yield _Rules(file.read_text("utf-8-sig", "surrogateescape").split("\n"), prefix, file)


def digest(chosen: Sequence[Member]) -> str:
    """Return a hash of the names, the contents and the execute bits."""
    return _read_all(chosen, None)


def write_zip(chosen: Sequence[Member], target: IO[bytes]) -> str:
    """Return the `digest` of what was written, which is new if a file has just changed."""
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        return _read_all(chosen, archive)


def _read_all(chosen: Sequence[Member], archive: zipfile.ZipFile | None) -> str:
    whole = hashlib.sha256()
    for member in chosen:
        try:
            whole.update(member.name.encode() + b"\0")
        except UnicodeEncodeError:
            raise BadRequest(
                f"The name of {os.fsencode(member.path)!r} is not UTF-8; rename or exclude it."
            ) from None
        if not member.name.endswith("/"):
            whole.update(_read_file(member, archive))
        elif archive:
            archive.mkdir(member.name, 0o755)
    return whole.hexdigest()[:32]


def _read_file(member: Member, archive: zipfile.ZipFile | None) -> bytes:
    status = member.path.stat()
    mode = stat.S_IFREG | (0o755 if status.st_mode & stat.S_IXUSR else 0o644)
    content = hashlib.sha256(b"%o" % mode)
    with member.path.open("rb") as source:
        if archive is None:
            return hashlib.file_digest(source, lambda: content).digest()
        with archive.open(member.name, "w", force_zip64=status.st_size > 2**30) as packed:
            while chunk := source.read(_CHUNK_BYTES):
                content.update(chunk)
                packed.write(chunk)
    archive.getinfo(member.name).external_attr = mode << 16
    return content.digest()
