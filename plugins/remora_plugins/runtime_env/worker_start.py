"""What a job's workers do before they start: enter its directory, and run the launcher.

Every Ray starts a worker as `bash -c "cd COPY && exec COMMAND"`, and bash takes functions from its
variables. So the job's `env_vars` bring a function named `exec`. Unlike `py_executable`, that is
not replaced by a profiler or by `uv run`, and Ray 2.9 has it too.
"""

import base64
import re
import shlex
import zlib
from typing import Any

import msgspec

from remora.api import Agent, Launch
from remora_plugins.runtime_env.commands import PROGRAMS
from remora_plugins.runtime_env.preparation import Preparation
from remora_plugins.runtime_env.workers import WorkerOrder

_FUNCTION = "BASH_FUNC_exec%%"

# The descriptor tells retention that the directory is in use, even if the worker moves on.
_ENTER = """remora_enter() {{
  local remora_before=$OLDPWD
  cd {directory} 2>/dev/null && exec {{remora_descriptor}}<. || return
  if [[ $remora_before ]]; then OLDPWD=$remora_before; else unset OLDPWD; fi
}}
"""
# A task with a `working_dir` of its own is elsewhere, and stays there.
_WITHOUT_PACKAGE = _ENTER + "[[ . -ef /proc/$PPID/cwd ]] && remora_enter"
# On another node, a link makes the driver's paths work, such as a `__file__` that was pickled.
_WITH_PACKAGE = (
    _ENTER
    + """if [[ $PWD == */{package} ]]; then
  if [[ -d {directory} && ! -L {directory} ]]; then
    remora_copy=$PWD
    remora_enter && PYTHONPATH=${{PYTHONPATH//"$remora_copy"/"$PWD"}}
  elif [[ ! -e {directory} && -w {parent} ]]; then
    find {parent}/ -maxdepth 1 -xtype l -delete
    ln -sT "$PWD" {directory}
  fi 2>/dev/null
fi"""
)
# The path of Ray's worker script shows where Ray's interpreter is.
_LAUNCH = """for remora_word; do [[ $remora_word == */default_worker.py ]] || continue
  for remora_python in "${{remora_word%/lib*/python*}}/bin/python" {python} python3 python; do
    command -v "$remora_python" >/dev/null && break
  done
  exec "$remora_python" -c "import base64, os, zlib
exec(zlib.decompress(base64.b64decode(os.environ.pop('REMORA_LAUNCHER'))))" \\
    "${{BASH_EXECUTION_STRING#*exec }}" "$@"
done"""


def for_workers(agent: Agent, setup: Preparation, launch: Launch) -> dict[str, Any]:
    """Return the runtime_env that the job's drivers pass on to Ray."""
    steps, ours = [], {}
    if step := _into_directory(setup, launch):
        steps.append(step)
    if setup.delegated:
        steps.append(_LAUNCH.format(python=shlex.quote(str(agent.ray_python))))
        ours = _launcher_variables(agent, setup)
    if not steps:
        return setup.for_workers
    ours[_FUNCTION] = _as_function("\n".join(["unset -f exec", *steps, 'exec "$@"']))
    return {**setup.for_workers, "env_vars": setup.for_workers.get("env_vars", {}) | ours}


def _into_directory(setup: Preparation, launch: Launch) -> str | None:
    directory, uri = setup.directory, setup.for_workers.get("working_dir")
    quoted = shlex.quote(str(directory))
    if uri is None:
        return None if launch.in_rays_directory else _WITHOUT_PACKAGE.format(directory=quoted)
    if not uri.startswith("gcs://"):
        return None  # Ray uses a `local://` directory where it is.
    return _WITH_PACKAGE.format(
        package=shlex.quote(uri.removeprefix("gcs://").removesuffix(".zip")),
        directory=quoted,
        # Links are made only in a directory of ours.
        parent=shlex.quote(str(directory.parent)) if directory == launch.directory else "''",
    )


def _launcher_variables(agent: Agent, setup: Preparation) -> dict[str, str]:
    order = WorkerOrder(
        agent_id=agent.id,
        ray_address=setup.ray_address,
        runtime_env={**setup.delegated, "config": setup.for_workers.get("config")},
        variables=list(setup.for_workers.get("env_vars", {})),
        py_executable=setup.for_workers.get("py_executable"),
    )
    # In variables, which Ray hides from its logs, and encoded, so that Ray expands nothing.
    return {
        "REMORA_LAUNCHER": _encode((PROGRAMS / "launcher.py").read_bytes()),
        "REMORA_LAUNCHER_ORDER": _encode(msgspec.json.encode(order)),
    }


def _encode(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def _as_function(script: str) -> str:
    """Ray would expand each `$NAME` in the script, so it is spelt without any."""
    escaped = re.sub(r"[$'\\\n]", lambda match: f"\\x{ord(match[0]):02x}", script)
    return f"() {{ eval $'{escaped}'; }}"
