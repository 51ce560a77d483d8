"""Checking what uv has installed for a `pip` field. Some differences show only in metadata."""

import csv
import importlib.metadata
from collections.abc import Collection
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from remora_plugins.runtime_env.python.requirements import project_name


def difference_from_pip(site: Path, python: tuple[int, ...]) -> str | None:
    """Say why pip might not have given what is in `site`."""
    installers = site.glob("*.dist-info/INSTALLER")
    infos = [path.parent for path in installers if path.read_bytes().strip() == b"uv"]
    installed = {project_name(info.name.partition("-")[0]) for info in infos}
    for info in infos:
        try:
            if reason := _resolver_difference(info, installed, ".".join(map(str, python))):
                return f"{info.stem} {reason}"
        except ValueError:  # uv repairs such metadata, and pip skips the version.
            return f"{info.stem} has metadata that is not valid"
    return _file_conflict(infos)


def _resolver_difference(info: Path, installed: Collection[str], python: str) -> str | None:
    metadata = importlib.metadata.Distribution.at(info).metadata
    # uv disregards upper bounds on Python.
    for wanted in metadata.get_all("Requires-Python", ()):
        if python not in SpecifierSet(wanted):
            return f"asks for Python {wanted}"
    # A range that names a pre-release lets pip take later ones, while uv still prefers a release.
    for needed in metadata.get_all("Requires-Dist", ()):
        if project_name(needed) in installed and any(
            clause.prereleases and clause.operator != "=="
            for clause in Requirement(needed).specifier
        ):
            return f"admits pre-releases with {needed}"
    return None


def _file_conflict(infos: list[Path]) -> str | None:
    """Of two versions of a file, pip keeps the dependent's. uv installs both at once."""
    hashes: dict[str, str] = {}
    for info in infos:
        with (info / "RECORD").open(newline="", encoding="utf-8") as record:
            for path, hash, *_ in filter(None, csv.reader(record)):
                version = hash or info.name
                if hashes.setdefault(path, version) != version:
                    return f"{info.stem} and another package both have {path}"
    return None
