"""`conda`: an environment that the node already has, by name or by path."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from remora.api import Agent, BadRequest, Job, JobFailure, RuntimeEnvField, Setup
from remora_plugins.runtime_env.fields.dependencies import check_alone
from remora_plugins.runtime_env.fields.variables import put_first
from remora_plugins.runtime_env.python.interpreter import Interpreter

_ACTIVATE = 'for script; do . "$script"; done; env -0 >"$0"'
_THE_HELPERS_OWN = ("_", "PWD", "OLDPWD", "SHLVL", "REMORA_TREE")


async def _accept(agent: Agent, conda: str | dict[str, Any], job: Job) -> None:
    check_alone(job)
    if conda and (isinstance(conda, dict) or conda.endswith((".yml", ".yaml")) or "\0" in conda):
        raise BadRequest(
            "The runtime_env's conda must be the name or path of an environment that the nodes "
            "have; create it there, or use pip or uv."
        )


async def _set_up(agent: Agent, conda: str, setup: Setup) -> None:
    setup.for_workers.pop("conda", None)
    if not conda:
        return
    prefix = next((p for p in _candidates(conda, setup.env) if (p / "conda-meta").is_dir()), None)
    if prefix is None:
        raise JobFailure(f"The node {agent.node_name} has no conda environment {conda[:200]!r}.")
    # Done here and not by conda, which takes a second and need not be on the agent's PATH.
    put_first(setup, "PATH", prefix / "bin")
    setup.env |= {"CONDA_PREFIX": str(prefix), "CONDA_DEFAULT_ENV": conda}
    if (state := prefix / "conda-meta" / "state").is_file():
        setup.env |= json.loads(state.read_bytes()).get("env_vars", {})
    if scripts := sorted(prefix.glob("etc/conda/activate.d/*.sh")):
        await _run_activation(scripts, setup)
    if setup.job and setup.ray_address:
        if (await agent.require(Interpreter).base(setup)).ray_lacks_py_executable():
            setup.for_workers["conda"] = conda
        else:
            setup.for_workers["conda"] = None
            setup.delegate("conda", conda)


async def _run_activation(scripts: list[Path], setup: Setup) -> None:
    with tempfile.NamedTemporaryFile() as result:
        command = ("bash", "-c", _ACTIVATE, result.name, *map(str, scripts))
        await setup.run("Activating it", *command, env=setup.env)
        pairs = [os.fsdecode(pair).partition("=") for pair in result.read().split(b"\0") if pair]
    setup.env |= {name: value for name, _, value in pairs if name not in _THE_HELPERS_OWN}


def _candidates(name: str, env: Mapping[str, str]) -> Iterator[Path]:
    if "/" in name:
        yield from [Path(name)] if name.startswith("/") else []
        return
    home = Path(env.get("HOME", "/nonexistent"))
    conda = env.get("CONDA_EXE") or shutil.which("conda", path=env.get("PATH"))
    roots = [Path(env[key]) for key in ("RAY_CONDA_HOME", "MAMBA_ROOT_PREFIX") if env.get(key)]
    roots += [Path(conda).resolve().parent.parent] if conda else []
    if name == "base":
        yield from roots
    for variable in ("CONDA_ENVS_PATH", "CONDA_ENVS_DIRS"):
        yield from (Path(parent, name) for parent in env.get(variable, "").split(":") if parent)
    yield from (root / "envs" / name for root in (*roots, home / ".conda"))
    if (known := home / ".conda" / "environments.txt").is_file():
        paths = map(Path, known.read_text(errors="replace").splitlines())
        yield from (path for path in paths if path.name == name)


FIELDS = [RuntimeEnvField("conda", str | dict[str, Any], _accept, _set_up, order=40)]
