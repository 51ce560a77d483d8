"""Choosing a directory's files by Ray's rules, and writing them into a zip."""

import hashlib
import os
import stat
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from remora.client.ignore_rules import IgnoreRules
from remora.model.errors import BadRequest

_CHUNK_BYTES = 1024 * 1024

# Each list of rules, with the name in the archive of the directory that it belongs to.
_Rules = list[tuple[str, IgnoreRules]]


@dataclass(frozen=True)
class Member:
    """A file, or an empty directory, whose `name` in the archive ends with a slash."""

    name: str
    path: Path


def members(root: Path, excludes: Sequence[str], prefix: str = "") -> list[Member]:
    """Return what to pack of a directory, in a fixed order, each name behind `prefix`."""
    return list(_walk(root, prefix, [(prefix, IgnoreRules(excludes, "excludes"))], frozenset()))


def _walk(directory: Path, prefix: str, rules: _Rules, above: frozenset[Path]) -> Iterator[Member]:
    real = directory.resolve()
    if real in above:
        return  # Links are followed, and this one makes a cycle.
    own = list(_rules_in(directory))
    # Ray tests a directory against its own rules too, as ".". At the top that would leave nothing.
    if above and any(each.exclude(".") for each in own):
        return
    rules = [*rules, *((prefix, each) for each in own)]
    paths = sorted(directory.iterdir())
    if prefix and not paths:
        yield Member(prefix, directory)
    for path in paths:
        name = prefix + path.name
        if any(each.exclude(name.removeprefix(base)) for base, each in rules):
            continue
        if not os.path.isdir(path):
            if path.is_file():
                yield Member(name, path)
        elif not any(each.exclude_all_in(name.removeprefix(base)) for base, each in rules):
            yield from _walk(path, f"{name}/", rules, above | {real})
        elif os.access(path, os.R_OK) and not os.listdir(path):
            yield Member(f"{name}/", path)  # `name/` does not match the directory itself.


def _rules_in(directory: Path) -> Iterator[IgnoreRules]:
    use_git = os.environ.get("RAY_RUNTIME_ENV_IGNORE_GITIGNORE") != "1"
    for name in (".gitignore", ".rayignore") if use_git else (".rayignore",):
        if (file := directory / name).is_file():
            yield IgnoreRules(file.read_text("utf-8-sig", "surrogateescape").split("\n"), file)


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
