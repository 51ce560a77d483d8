"""The size of `pip install .` with its dependencies, in an empty environment.

It is the sum of the files' sizes: as the wheels hold them, and with the bytecode that pip then
compiles. Ray's figure is what `ray[default]` adds to `ray`, in the same two ways.
"""

import asyncio
import sys

from benchmarks.harness import Row, at_most
from support.ray import ray_bin
from support.wheels import copy_project, run_offline

_MB = 10**6


async def measure(bench):
    project, target = bench.directory / "project", bench.directory / "installed"
    copy_project(project)
    pip = (sys.executable, "-m", "pip", "install", "--target", target, project)
    await asyncio.to_thread(run_offline, *pip)
    full, minimal = (ray_bin(name).parent / "lib" for name in ("full", "minimal"))
    for what, bytecode in (("the install", False), ("the install, with bytecode", True)):
        ray = _megabytes(full, bytecode) - _megabytes(minimal, bytecode)
        yield Row(what, "MB", ray=ray, remora=_megabytes(target, bytecode), target=at_most(30))


def _megabytes(directory, bytecode):
    files = (path for path in directory.rglob("*") if bytecode or path.suffix != ".pyc")
    # The baseline has pip only so that another topic can use it.
    counted = (path for path in files if path.is_file() and "pip" not in path.parts)
    return sum(path.stat().st_size for path in counted) / _MB
