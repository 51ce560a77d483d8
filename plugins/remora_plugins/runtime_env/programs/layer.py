"""Usage: layer.py describe | create ENV | attach ENV | stand_in ENV | finish ENV

Makes an environment see the packages of the interpreter that runs this, which may be as old as
Python 3.9. `--system-site-packages` would look past a virtual environment.
"""

from __future__ import annotations

import json
import re
import shlex
import site
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_STAND_IN = "remora-stand-in"
_VALID_VERSION = re.compile(r"(\d+!)?\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[\w.]+)?")
# A shell, because the path may not fit in a first line. This one passes on every variable.
_SCRIPT = """#!/bin/bash -p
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


def is_stand_in(package: Distribution) -> bool:
    return package.read_text("INSTALLER") == _STAND_IN


def installed(directories: list[str]) -> dict[str, Distribution]:
    from importlib.metadata import distributions

    found = reversed(list(distributions(path=directories)))
    return {re.sub(r"[-_.]+", "_", each.metadata["Name"] or "").lower(): each for each in found}


def describe() -> None:
    facts = {"version": sys.version, "release": sys.version_info[:3], "prefix": sys.prefix}
    print(json.dumps({**facts, "sites": base_sites()}))


def create(env: Path) -> None:
    import venv

    venv.create(env, symlinks=True)
    link_to_base(env)


def attach(env: Path) -> None:
    """Do for a conda environment what `create` does for a virtual one."""
    python = f"python{sys.version_info[0]}.{sys.version_info[1]}"
    if not (env / "lib" / python / "site-packages").is_dir():
        sys.exit(f"it has no {python}, which the node's Ray needs.")
    link_to_base(env)
    # Outside a virtual environment, pip upgrades a package by deleting it wherever it is. These
    # stay for good, so that it deletes them and not the node's own.
    stand_in(env)


def link_to_base(env: Path) -> None:
    lines = [f"import site; site.addsitedir({directory!a})\n" for directory in base_sites()]
    # Named to come last, so that the environment's own .pth files win.
    (site_of(env) / "~remora-base.pth").write_text("".join(lines))
    # pip looks for this only in the environment that it runs in.
    settings = Path(sys.prefix, "pip.conf")
    if settings.is_file() and not (env / settings.name).exists():
        (env / settings.name).symlink_to(settings)


def stand_in(env: Path) -> None:
    """Add stub metadata for the base's packages, or uv would install a second Ray."""
    own = installed([str(site_of(env))])
    for name, package in installed(base_sites()).items():
        metadata = package.read_text("METADATA") or package.read_text("PKG-INFO")
        if name and name not in own and metadata and _VALID_VERSION.fullmatch(package.version):
            info = site_of(env) / f"{name}-{package.version}.dist-info"
            info.mkdir()
            contents = {
                "METADATA": metadata,
                "INSTALLER": _STAND_IN,
                "WHEEL": "Wheel-Version: 1.0\nTag: py3-none-any\n",
                "entry_points.txt": package.read_text("entry_points.txt") or "",
            }
            for file, text in contents.items():
                (info / file).write_text(text, encoding="utf-8")
            listed = (*contents, "RECORD")
            (info / "RECORD").write_text("".join(f"{info.name}/{file},,\n" for file in listed))


def remove_stand_ins(env: Path) -> None:
    for installer in list(site_of(env).glob("*.dist-info/INSTALLER")):
        if installer.read_text() == _STAND_IN:
            for file in list(installer.parent.iterdir()):
                file.unlink()
            installer.parent.rmdir()


def finish(env: Path) -> None:
    if not (env / "conda-meta").is_dir():
        remove_stand_ins(env)
    base, present = installed(base_sites()), installed([str(site_of(env))])
    own = {name: package for name, package in present.items() if not is_stand_in(package)}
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
