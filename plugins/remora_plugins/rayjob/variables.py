"""From the head container's `env` and `envFrom` to its variables."""

import json
import re
from collections.abc import Mapping

from remora.api import BadRequest
from remora_plugins.rayjob.config_data import ConfigData, Kind
from remora_plugins.rayjob.pod_spec import Container, EnvVarSource
from remora_plugins.rayjob.spec import File
from remora_plugins.rayjob.start_params import SHARED_STATE_VARIABLES

# With these, the agent or the job could not reach the head. Ray looks for its token in HOME.
_SET_BY_US = re.compile(
    r"HOME|REMORA_.*|RAY_(ADDRESS|AUTH_.*|USE_TLS|TLS_.*|USAGE_STATS_ENABLED|JOB_CONFIG_JSON_.*)"
)
_REFERENCE = re.compile(r"\$\$|\$\(([^()]*)\)")
# Linux takes at most 128 KiB in one variable: its name, its value, "=" and a final NUL.
_MAX_BYTES = 128 * 1024 - 2


def read_variables(container: Container, data: ConfigData) -> tuple[dict[str, str], list[str]]:
    """Return the variables that hold outside a pod, and the names of what is left out."""
    env, ignored = _imported(container, data)
    for variable in container.env:
        if variable.value_from is None:
            text = variable.value if isinstance(variable.value, str) else json.dumps(variable.value)
            env[variable.name] = _expanded(text, env, data)
        elif file := _referenced(variable.value_from, data):
            env[variable.name] = _text(variable.name, file, data)
        else:
            ignored.append(f"env.{variable.name}")
    for name, value in env.items():
        _check(name, value)
    ours = [name for name in env if name in SHARED_STATE_VARIABLES or _SET_BY_US.fullmatch(name)]
    usable = {name: value for name, value in env.items() if name not in ours}
    return usable, [*ignored, *(f"env.{name}" for name in ours)]


def _imported(container: Container, data: ConfigData) -> tuple[dict[str, str], list[str]]:
    env, ignored = {}, []
    for source in container.env_from:
        if reference := source.config_map_ref or source.secret_ref:
            values = data.find("ConfigMap" if source.config_map_ref else "Secret", reference.name)
            if values is None:
                ignored.append(f"envFrom.{reference.name}")
            for key, file in (values or {}).items():
                env[source.prefix + key] = _text(key, file, data)
    return env, ignored


def _referenced(source: EnvVarSource, data: ConfigData) -> File | None:
    if (reference := source.config_map_key_ref or source.secret_key_ref) is None:
        return None
    kind: Kind = "ConfigMap" if source.config_map_key_ref else "Secret"
    if (values := data.find(kind, reference.name)) is None:
        return None
    if reference.key not in values and not reference.optional:
        raise BadRequest(f"the {kind} {reference.name[:80]!r} has no key {reference.key[:80]!r}")
    return values.get(reference.key)


def _expanded(value: str, env: Mapping[str, str], data: ConfigData) -> str:
    """`$(NAME)` is an earlier variable, or stays as written. `$$` is one dollar sign."""

    def replacement(match: re.Match[str]) -> str:
        text = "$" if match[1] is None else env.get(match[1], match[0])
        data.count(text)
        return text

    return _REFERENCE.sub(replacement, value)


def _text(name: str, file: File, data: ConfigData) -> str:
    data.count(file.content)
    try:
        return file.content.decode()
    except UnicodeError:
        raise BadRequest(f"the value of {name[:80]!r} is not text; mount it as a file") from None


def _check(name: str, value: str) -> None:
    if not name or "=" in name or "\0" in name:
        raise BadRequest(f"a variable cannot have the name {name[:80]!r}")
    if "\0" in value or len(f"{name}{value}".encode()) > _MAX_BYTES:
        raise BadRequest(
            f"the variable {name[:80]!r} has a NUL character or is over 128 KiB; mount it as a file"
        )
