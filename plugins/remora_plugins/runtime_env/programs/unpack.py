"""Usage: unpack.py ARCHIVE ENTRY keep|strip|wheel MAX_BYTES MAX_ENTRIES

Unpacks into ENTRY/files, and makes ENTRY/plain if Ray would unpack the archive the same way.
What is not wanted stays in ENTRY/unpacking, for the agent to remove.
Links are made last and nothing is written after them, so no write can pass through one.
"""

import bz2
import contextlib
import gzip
import lzma
import os
import resource
import shutil
import stat
import struct
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

Name = tuple[str, ...]

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
}
_UTF8_FLAG = 0x800
_UNICODE_PATH_FIELD = 0x7075
_MADE_ON_UNIX = (3, 19)
_CHUNK_BYTES = 256 * 1024
_MAX_DEPTH = 200
_MAX_LINK_BYTES = 4096
_MAX_LINK_HOPS = 40
_MAX_MEMORY_BYTES = 2**30
_NAMES_SHOWN = 5


class Refused(Exception):
    pass


class Unpacker:
    def __init__(self, root: Path, max_bytes: int, max_entries: int) -> None:
        self._root = root
        self._max_bytes = max_bytes
        self._max_entries = max_entries
        self._bytes = self._entries = 0
        self._directories: set[Name] = {()}
        self._links: dict[Name, str] = {}
        self.skipped: list[str] = []
        self.plain = True
        root.mkdir()

    def read(self, archive: Path) -> None:
        with archive.open("rb") as file:
            start = file.read(512)
        for magic, decompressed in _DECOMPRESSORS.items():
            if start.startswith(magic):
                return self._read_tar(decompressed(archive))
        if start[257:262] == b"ustar":
            return self._read_tar(archive.open("rb"))
        if not start.startswith(b"PK") and not zipfile.is_zipfile(archive):
            looks = " but a web page" if start.lstrip()[:1] == b"<" else ""
            raise Refused(f"it is not a zip or tar archive{looks}")
        return self._read_zip(archive)

    def finish(self, target: Path, layout: str) -> None:
        top: Name = ()
        if layout == "strip":
            names = {*os.listdir(self._root), *(name[0] for name in self._links)}
            content = [(name,) for name in names if name != ".DS_Store" and name[:2] != "._"]
            if len(content) == 1 and content[0] in self._directories:
                top, self.plain = content[0], False
        self._root.joinpath(*top).rename(target)
        self._root.mkdir(exist_ok=True)
        if layout == "wheel":
            for library in [*target.glob("*.data/purelib"), *target.glob("*.data/platlib")]:
                shutil.copytree(library, target, dirs_exist_ok=True)
                library.rename(tempfile.mkdtemp(dir=self._root))
        links = {n[len(top) :]: to for n, to in self._links.items() if n[: len(top)] == top}
        links = {name: to for name, to in links.items() if not target.joinpath(*name).exists()}
        for name, destination in links.items():
            if _stays_inside(name, links):
                target.joinpath(*name).symlink_to(destination)
            else:
                self.skipped.append("/".join(name))

    def _read_zip(self, path: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            self._check(sum(member.file_size for member in members), len(members))
            for member in members:
                text = _zip_name(member)
                mode = member.external_attr >> 16 if member.create_system in _MADE_ON_UNIX else 0
                name = self._admit(text)
                self.plain &= bool(name) and text == member.filename and not stat.S_ISLNK(mode)
                if not name:
                    continue
                if text.endswith("/") or stat.S_ISDIR(mode):
                    self._make_directory(name)
                    continue
                if member.flag_bits & 1:
                    raise Refused("it is encrypted")
                with archive.open(member) as content:
                    if stat.S_ISLNK(mode):
                        self._note_link(name, os.fsdecode(content.read(_MAX_LINK_BYTES)))
                    else:
                        self._write(name, content, mode)

    def _read_tar(self, stream: IO[bytes]) -> None:
        self.plain = False
        with stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                self._check(self._bytes + member.size, self._entries)
                if not (name := self._admit(member.name)):
                    self._count(member.size)
                elif member.isdir():
                    self._make_directory(name)
                elif member.issym():
                    self._note_link(name, member.linkname)
                elif member.islnk():
                    self._copy_earlier(name, member)
                elif member.isfile() and (content := archive.extractfile(member)):
                    self._write(name, content, member.mode)
                else:
                    self.skipped.append(member.name)
            # The checksum comes at the end, and only reading up to it finds damage.
            while len(stream.read(_CHUNK_BYTES)) == _CHUNK_BYTES:
                self._count(_CHUNK_BYTES)

    def _admit(self, text: str) -> Name | None:
        self._count(0, entries=1)
        name = _split(text)
        if name is None:
            self.skipped.append(text)
        elif len(name) > _MAX_DEPTH:
            raise Refused(f"it has directories more than {_MAX_DEPTH} deep")
        return None if name and name[0] == "__MACOSX" else name

    def _make_directory(self, name: Name) -> None:
        if name not in self._directories:
            self._make_directory(name[:-1])
            self._directories.add(name)
            self._check(self._bytes, len(self._directories) - 1)
            self._root.joinpath(*name).mkdir()

    def _write(self, name: Name, content: IO[bytes], mode: int) -> None:
        self._make_directory(name[:-1])
        self._links.pop(name, None)
        with self._root.joinpath(*name).open("wb") as file:
            os.fchmod(file.fileno(), 0o755 if mode & 0o111 else 0o644)
            while chunk := content.read(_CHUNK_BYTES):
                self._count(len(chunk))
                file.write(chunk)

    def _copy_earlier(self, name: Name, member: tarfile.TarInfo) -> None:
        original = _split(member.linkname)
        if not original or not self._root.joinpath(*original).is_file():
            self.skipped.append(member.name)
        elif original != name:
            with self._root.joinpath(*original).open("rb") as content:
                self._write(name, content, member.mode)

    def _note_link(self, name: Name, destination: str) -> None:
        self._make_directory(name[:-1])
        self._links[name] = destination

    def _count(self, size: int, entries: int = 0) -> None:
        self._bytes += size
        self._entries += entries
        self._check(self._bytes, self._entries)

    def _check(self, size: int, entries: int) -> None:
        if size > self._max_bytes:
            raise Refused(f"it holds more than {self._max_bytes} bytes (max_unpacked_size)")
        if entries > self._max_entries:
            raise Refused(f"it has more than {self._max_entries} entries (max_entries)")


def _split(text: str) -> Name | None:
    name = tuple(part for part in text.split("/") if part not in ("", "."))
    return None if ".." in name or "\0" in text or (name and text.startswith("/")) else name


def _zip_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:
        # Finder and Info-ZIP write UTF-8 without saying so. Windows tools add it in a field.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
        extra = member.extra
        while len(extra) >= 4:
            kind, size = struct.unpack("<HH", extra[:4])
            if kind == _UNICODE_PATH_FIELD:
                name = extra[9 : 4 + size].decode(errors="replace") or name
            extra = extra[4 + size :]
    return name if member.create_system in _MADE_ON_UNIX else name.replace("\\", "/")


def _stays_inside(link: Name, links: dict[Name, str]) -> bool:
    """Follow a link as the kernel would. Leaving and coming back would not survive a copy."""
    here: list[str] = []
    ahead, hops = list(link), 0
    while ahead:
        part = ahead.pop(0)
        if part == "..":
            if not here:
                return False
            here.pop()
        elif (destination := links.get((*here, part))) is not None:
            hops += 1
            if hops > _MAX_LINK_HOPS or destination[:1] in ("", "/") or "\0" in destination:
                return False
            ahead[:0] = destination.split("/")
        elif part not in ("", "."):
            here.append(part)
    return True


def unpack(archive: Path, entry: Path, layout: str, max_bytes: int, max_entries: int) -> list[str]:
    """Return the names that were left out, or raise `Refused`."""
    try:
        unpacker = Unpacker(entry / "unpacking", max_bytes, max_entries)
        unpacker.read(archive)
        unpacker.finish(entry / "files", layout)
        if unpacker.plain:
            (entry / "plain").touch()
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise Refused("it has a file and a directory of the same name") from None
    except NotImplementedError as error:
        raise Refused(f"it needs a zip feature that Python lacks ({error})") from None
    except MemoryError:
        raise Refused("its headers are too large") from None
    except OSError as error:
        raise Refused(error.strerror or f"the archive is corrupt ({error})") from None
    except (
        *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
        *(EOFError, ValueError, OverflowError, struct.error),
    ) as error:
        raise Refused(f"the archive is corrupt ({error or 'it ends early'})") from None
    return unpacker.skipped


def main(archive: str, entry: str, layout: str, max_bytes: str, max_entries: str) -> None:
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    try:
        skipped = unpack(Path(archive), Path(entry), layout, int(max_bytes), int(max_entries))
    except Refused as error:
        sys.exit(f"{error}.")
    if skipped:
        names = ", ".join(repr(name[:100]) for name in skipped[:_NAMES_SHOWN])
        print(
            f"Left out {len(skipped)} entries that lead outside the package or are devices: {names}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
