"""From a manifest's `rayStartParams` to the arguments of `ray start`. No shell sees them."""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Mapping

from remora.api import BadRequest
from remora_plugins.rayjob.spec import Offer

AMOUNT_FLAGS = {"CPU": "num-cpus", "GPU": "num-gpus", "memory": "memory"}
# With these, a head would take over the saved state of another cluster, such as the agent's own.
SHARED_STATE_VARIABLES = (
    *("RAY_REDIS_ADDRESS", "RAY_external_storage_namespace"),
    *("RAY_gcs_storage", "RAY_gcs_storage_path"),
)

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
    given: Mapping[str, str | bool | int | float],
) -> tuple[dict[str, str], list[str]]:
    """Return the parameters that hold outside a pod, and the names of the others."""
    usable, ignored = {}, []
    for name, written in given.items():
        value = str(written).lower() if isinstance(written, bool) else _unquoted(str(written))
        if not re.fullmatch(r"[a-z][a-z0-9-]{0,63}", name):
            raise BadRequest(f"{name[:80]!r} in rayStartParams is not a flag, such as num-cpus")
        if "\0" in value:
            raise BadRequest(f"{name!r} in rayStartParams contains a NUL character")
        if name in _ALWAYS_ON and value.lower() == "true":
            continue
        if name in _ALWAYS_ON or _SET_BY_US.fullmatch(name) or _POD_VARIABLE.search(value):
            ignored.append(name)
        else:
            usable[name] = value
    return usable, ignored


def with_offer(params: Mapping[str, str], offer: Offer, gpus: int | None = None) -> dict[str, str]:
    """Return the parameters with the whole cluster's figures. Labels go in `label_variables`.

    Ray hands GPUs out by number, so the head offers no more than the `gpus` that there are.
    """
    amounts = dict(offer.amounts)
    if "GPU" in amounts and gpus is not None:
        stated = params.get("num-gpus", "")
        amounts["GPU"] = min(amounts["GPU"], max(gpus, int(stated) if stated.isdecimal() else 0))
    if offer.all_cpus and "CPU" in amounts:
        amounts["CPU"] = max(amounts["CPU"], len(os.sched_getaffinity(0)))
    flags = {flag: f"{amounts.pop(n):.0f}" for n, flag in AMOUNT_FLAGS.items() if n in amounts}
    if amounts:
        flags["resources"] = json.dumps(amounts)
    return {k: v for k, v in params.items() if not (k == "labels" and offer.labels)} | flags


def label_variables(offer: Offer) -> dict[str, str]:
    # Versions of Ray differ in the form of `--labels`, and agree on this variable's.
    return {"RAY_OVERRIDE_LABELS": json.dumps(offer.labels)} if offer.labels else {}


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
