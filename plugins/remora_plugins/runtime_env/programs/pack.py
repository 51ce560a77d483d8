"""Usage: pack.py DIRECTORY ARCHIVE MAX_BYTES MAX_ENTRIES

Writes a zip that every Ray unpacks alike. Ray makes no links, so each becomes a copy.
"""

import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path


def walk(directory: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    inside = (*above, directory.resolve())
    for path in sorted(directory.iterdir()):
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in inside:
            yield path
            yield from walk(path, inside)


def pack(directory: Path, target: Path, max_bytes: int, max_entries: int) -> None:
    size = 0
    with zipfile.ZipFile(
        target, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as archive:
        for count, path in enumerate(walk(directory), start=1):
            size += path.stat().st_size if path.is_file() else 0
            if size > max_bytes or count > max_entries:
                sys.exit("with its links followed, it is past max_unpacked_size or max_entries.")
            name = str(path.relative_to(directory))
            archive.write(path, name.encode(errors="replace").decode())


if __name__ == "__main__":
    try:
        pack(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
    except OSError as error:
        sys.exit(f"{error}.")
