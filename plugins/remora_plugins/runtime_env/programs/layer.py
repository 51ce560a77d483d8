"""Usage: layer.py describe | create ENV | stand_in ENV | finish ENV

Makes a virtual environment that also sees the packages of the interpreter that runs this, which
may be as old as Python 3.9. `--system-site-packages` would look past a virtual environment.
"""

from __future__ import annotations

import json
import re
import shlex
import shutil
import site
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_STAND_IN = "remora-stand-in"
_VALID_VERSION = re.compile(r"(\d+!)?\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[\w.]+)?")
_SCRIPT = """#!/bin/sh
'''exec' {python} "$0" "$@"
' '''
import sys
from importlib.metadata import EntryPoint
sys.exit(EntryPoint({name!r}, {value!r}, "console_scripts").load()())
"""


def base_sites() -> list[str]:
    own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [directory for directory in (*own, *site.getsitepackages()) if Path(directory).is_dir()]


def site_of(env: Path) -> Path:
    return next(env.glob("lib/*/site-packages"))


def installed(directories: list[str]) -> dict[str, Distribution]:
    from importlib.metadata import distributions

    found = reversed(list(distributions(path=directories)))
    return {re.sub(r"[-_.]+", "_", each.metadata["Name"] or "").lower(): each for each in found}


def describe() -> None:
    print(json.dumps({"version": sys.version, "sites": base_sites()}))


def create(env: Path) -> None:
    import venv

    venv.create(env, symlinks=True)
    lines = [f"import site; site.addsitedir({directory!a})\n" for directory in base_sites()]
    # Named to come last, so that the environment's own .pth files win.
    (site_of(env) / "~remora-base.pth").write_text("".join(lines))


def stand_in(env: Path) -> None:
    """uv looks only inside the environment, and would install a second Ray beside the cluster's."""
    own = installed([str(site_of(env))])
    for name, package in installed(base_sites()).items():
        metadata = package.read_text("METADATA") or package.read_text("PKG-INFO")
        if name and name not in own and metadata and _VALID_VERSION.fullmatch(package.version):
            info = site_of(env) / f"{name}-{package.version}.dist-info"
            info.mkdir()
            (info / "METADATA").write_text(metadata, encoding="utf-8")
            (info / "INSTALLER").write_text(_STAND_IN)
            (info / "WHEEL").write_text("Wheel-Version: 1.0\nTag: py3-none-any\n")
            listed = ("METADATA", "INSTALLER", "WHEEL", "RECORD")
            (info / "RECORD").write_text("".join(f"{info.name}/{file},,\n" for file in listed))


def finish(env: Path) -> None:
    for installer in list(site_of(env).glob("*.dist-info/INSTALLER")):
        if installer.read_text() == _STAND_IN:
            shutil.rmtree(installer.parent)
    base, own = installed(base_sites()), installed([str(site_of(env))])
    if "ray" in base and "ray" in own and base["ray"].version != own["ray"].version:
        sys.exit(
            f"the requirements bring Ray {own['ray'].version}, and the node has "
            f"{base['ray'].version}; workers of another version cannot join."
        )
    # The base's own `serve` or `torchrun` would start without the new packages.
    python = shlex.quote(str(env / "bin" / "python"))
    for entry in (e for name in base.keys() - own.keys() for e in base[name].entry_points):
        script = env / "bin" / Path(entry.name).name
        if entry.group == "console_scripts" and not script.exists():
            script.write_text(_SCRIPT.format(python=python, name=entry.name, value=entry.value))
            script.chmod(0o755)


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
    except OSError as error:
        sys.exit(f"{error}.")
