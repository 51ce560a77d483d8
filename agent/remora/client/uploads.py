"""Replacing the local paths in a runtime environment by what the agent can reach."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from remora.client import packing
from remora.client.files import read_mapping, read_requirements
from remora.model.errors import BadRequest, NotFound, TooLarge
from remora.model.validation import convert

if TYPE_CHECKING:
    from remora.client import Client

_DEFAULT_EXCLUDES = ".git,.venv,venv,__pycache__"
_ARCHIVES = {".zip": ".zip", ".tar.gz": ".tar.gz", ".tgz": ".tar.gz", ".tar.xz": ".tar.xz"}
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_WHEEL = re.compile(r"([^-]+-[^-]+)(?:-(\d[^-]*))?((?:-[^-]+){3}\.whl)")
_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)[=\s]*+[^/$]")
_CHUNK_BYTES = 256 * 1024


def upload_runtime_env(client: Client, given: Mapping[str, Any]) -> dict[str, Any]:
    runtime_env = {key: value for key, value in given.items() if value is not None}
    for installer in runtime_env.keys() & {"pip", "uv"}:
        runtime_env[installer] = _with_requirements(installer, runtime_env)
    conda = runtime_env.get("conda")
    if isinstance(conda, str) and conda.lower().endswith((".yaml", ".yml")):
        runtime_env["conda"] = read_mapping(_local(conda, "conda"), "the conda file")

    excludes = convert(runtime_env.get("excludes", []), list[str], "The runtime_env's excludes")
    try:
        if "working_dir" in runtime_env:
            runtime_env["working_dir"] = _working_dir(client, runtime_env["working_dir"], excludes)
        if "py_modules" in runtime_env:
            modules = convert(runtime_env["py_modules"], list[Any], "The runtime_env's py_modules")
            runtime_env["py_modules"] = [_module(client, module, excludes) for module in modules]
    except OSError as error:
        raise BadRequest(f"Cannot pack {error.filename or 'a file'}: {error.strerror}.") from None
    return runtime_env


def _with_requirements(installer: str, runtime_env: Mapping[str, Any]) -> dict[str, Any]:
    value, root = runtime_env[installer], runtime_env.get("working_dir")
    settings = dict(value) if isinstance(value, dict) else {"packages": value}
    if isinstance(settings.get("packages"), str | Path):
        path = _local(settings["packages"], installer)
        lines = read_requirements(path, f"the {installer} requirements file")
        if isinstance(root, str | Path) and any(map(_INCLUDE.match, lines)):
            top, file = Path(os.path.expanduser(root)).resolve(), path.resolve()
            # Includes are relative to the file, so send its path and not its lines.
            if top in file.parent.parents:
                lines = [shlex.join(["-r", str(file.relative_to(top))])]
        settings["packages"] = lines
    return settings


def _working_dir(client: Client, source: object, excludes: Sequence[str]) -> str:
    if isinstance(source, str) and _URI.match(source):
        return source
    path = _local(source, "working_dir")
    if not path.is_dir():
        return _upload_archive(client, path, "working_dir is not a directory or an archive")
    defaults = os.environ.get("RAY_OVERRIDE_RUNTIME_ENV_DEFAULT_EXCLUDES", _DEFAULT_EXCLUDES)
    patterns = [*(pattern.strip() for pattern in defaults.split(",")), *excludes]
    return _upload_members(client, path, packing.members(path, patterns))


def _module(client: Client, source: object, excludes: Sequence[str]) -> str:
    if isinstance(source, str) and _URI.match(source):
        return source
    path = _local(source, "py_modules")
    if path.is_dir():
        name = os.path.basename(os.path.abspath(path))
        return _upload_members(client, path, packing.members(path, excludes, f"{name}/"))
    if path.suffix == ".py":
        return _upload_members(client, path, [packing.Member(path.name, path)])
    if wheel := _WHEEL.fullmatch(path.name):
        # Installers accept the hash as a build tag, and with it a rebuilt wheel has a new name.
        release, build, tags = wheel.groups("0")
        return _upload_file(client, path, lambda hash: f"{release}-{build}_{hash[:16]}{tags}")
    expected = "py_modules entry is not a directory, a .py file, a wheel or an archive"
    return _upload_archive(client, path, expected)


def _local(source: object, field: str) -> Path:
    if not isinstance(source, str | Path) or not source:
        raise BadRequest(f"The runtime_env's {field} has {source!r}, which is not a path.")
    path = Path(os.path.expanduser(source))
    if not os.path.exists(path):
        raise BadRequest(f"The runtime_env's {field} names {str(path)!r}, which does not exist.")
    return path


def _upload_archive(client: Client, path: Path, otherwise: str) -> str:
    ending = next((ending for ending in _ARCHIVES if path.name.lower().endswith(ending)), None)
    if ending is None:
        raise BadRequest(f"The {otherwise} ({', '.join(_ARCHIVES)}): {path}")
    return _upload_file(client, path, lambda hash: f"_ray_pkg_{hash}{_ARCHIVES[ending]}")


def _upload_file(client: Client, path: Path, name_for: Callable[[str], str]) -> str:
    with path.open("rb") as file:
        # SHA-1 as in Ray, so that an archive has one name whichever client brings it.
        name = name_for(hashlib.file_digest(file, "sha1").hexdigest())
        if not _agent_has(client, name):
            _put(client, name, file, path)
    return f"gcs://{name}"


def _upload_members(client: Client, path: Path, chosen: Sequence[packing.Member]) -> str:
    name = f"_ray_pkg_{packing.digest(chosen)}.zip"
    if not _agent_has(client, name):
        with tempfile.TemporaryFile() as file:
            name = f"_ray_pkg_{packing.write_zip(chosen, file)}.zip"
            try:
                _put(client, name, file, path)
            except TooLarge as error:
                largest = max(chosen, key=lambda member: member.path.stat().st_size).path
                raise TooLarge(
                    f"{error} The largest file is {largest}; list what the job can do without "
                    "in .rayignore."
                ) from None
    return f"gcs://{name}"


def _agent_has(client: Client, name: str) -> bool:
    try:
        client.get(f"/api/packages/gcs/{client.quote(name)}")
    except NotFound:
        return False
    return True


def _put(client: Client, name: str, file: IO[bytes], source: Path) -> None:
    body = _Body(file, partial(client.progress, str(source)))
    length = {"Content-Length": str(body.size)}
    client.request("PUT", f"/api/packages/gcs/{client.quote(name)}", body=body, headers=length)


class _Body:
    """A file's bytes from the start, however often it is iterated."""

    def __init__(self, file: IO[bytes], progress: Callable[[int, int], None]) -> None:
        self.size = file.seek(0, os.SEEK_END)
        self._file = file
        self._progress = progress

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        while chunk := self._file.read(_CHUNK_BYTES):
            yield chunk
            self._progress(self._file.tell(), self.size)
