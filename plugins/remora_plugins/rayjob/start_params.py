"""From a manifest's `rayStartParams` to the arguments of `ray start`. No shell sees them."""

import contextlib
import re
import shlex
from collections.abc import Mapping

from remora.api import BadRequest

# Each pod has its own ports, files and cgroup. Heads that share a machine get theirs from us.
_SET_BY_US = re.compile(
    r"address|temp-dir|autoscaling-config|include-dashboard|dashboard-.*|redis-.*|(.*-)?port(-list)?"
    r"|.*-socket-name|enable-resource-isolation|system-reserved-.*|cgroup-path|help"
)
_ALWAYS_ON = ("head", "block", "disable-usage-stats")
_TAKE_A_BOOLEAN = ("include-log-monitor", "log-color")
_POD_VARIABLE = re.compile(r"\$[A-Za-z_{(]")
_DEFAULTS = {"node-ip-address": "127.0.0.1"}


def usable_params(
    given: Mapping[str, str | bool | int | float | None], *, has_workers: bool
) -> tuple[dict[str, str], list[str]]:
    """Return the parameters that hold outside a pod, and the names of the others."""
    usable, ignored = {}, []
    for name, written in given.items():
        value = str(written).lower() if isinstance(written, bool) else _unquoted(str(written))
        if not re.fullmatch(r"[a-z][a-z0-9-]{0,63}", name):
            raise BadRequest(f"{name[:80]!r} in rayStartParams is not a flag, such as num-cpus")
        if "\0" in value:
            raise BadRequest(f"{name!r} in rayStartParams contains a NUL character")
        if written is None or (name in _ALWAYS_ON and value.lower() == "true"):
            continue
        # This keeps tasks for the workers. Here there are none, and tasks would wait for ever.
        leaves_work_to_workers = has_workers and name in ("num-cpus", "num-gpus") and value == "0"
        ours = name in _ALWAYS_ON or _SET_BY_US.fullmatch(name)
        if ours or leaves_work_to_workers or _POD_VARIABLE.search(value):
            ignored.append(name)
        else:
            usable[name] = value
    return usable, ignored


def arguments(params: Mapping[str, str]) -> list[str]:
    words = []
    for name, value in {**_DEFAULTS, **params}.items():
        if name in _TAKE_A_BOOLEAN or value.lower() not in ("true", "false", ""):
            words.append(f"--{name}={value}")
        elif value.lower() != "false":
            words.append(f"--{name}")
    return words


def _unquoted(value: str) -> str:
    """KubeRay pastes values into a shell command, so manifests wrap JSON in a layer of quotes."""
    if value.startswith(("'", '"')):
        with contextlib.suppress(ValueError):
            [value] = shlex.split(value)
    return value
