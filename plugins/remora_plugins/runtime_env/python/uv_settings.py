"""uv's own settings, and whether pip can follow them for a `uv` field on a node without uv."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from remora_plugins.runtime_env import files
from remora_plugins.runtime_env.python import pip_settings
from remora_plugins.runtime_env.python.pip_settings import Options
from remora_plugins.runtime_env.python.requirements import Requirements

# The first overrides the second.
_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
_NO_OP = re.compile(
    r"UV_(CACHE_DIR|NO_CACHE|LINK_MODE|COMPILE_BYTECODE|NO_PROGRESS|SYSTEM_PYTHON|INSTALL_DIR"
    r"|NATIVE_TLS|SYSTEM_CERTS|PROJECT_ENVIRONMENT|(PYTHON|TOOL|HTTP|CONCURRENT|RUN)(_\w+)?)"
)
_UV_TABLE = re.compile(rb"^\s*\[*\s*(tool\s*\.\s*)?uv\s*[.\]=]", re.MULTILINE)

UvSettings = dict[str, str]
"""The value of each variable, and the digest of each file by its name."""


def configured(env: Mapping[str, str], directory: Path) -> UvSettings:
    """Return the settings that may affect a uv that runs in `directory`."""
    found = {name: value for name, value in env.items() if name.startswith("UV_") and value}
    user = env.get("XDG_CONFIG_HOME") or f"{pip_settings.home(env)}/.config"
    system = (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    paths = [Path(parent, "uv", "uv.toml") for parent in (user, *system, "/etc")]
    paths.append(Path(env.get("UV_CONFIG_FILE", "")))
    for parent in (directory, *directory.parents):
        paths += [parent / "uv.toml", parent / "pyproject.toml"]
    for path in paths:
        is_readable = os.path.isfile(path) and os.access(path, os.R_OK)
        if is_readable and (path.name != "pyproject.toml" or _UV_TABLE.search(path.read_bytes())):
            # Not by its path, which differs between two working directories with the same file.
            found[path.name] = found.get(path.name, "") + files.file_digest(path)
    return found


def only_for_uv(requirements: Requirements, settings: UvSettings) -> list[str]:
    """Name what pip cannot follow. For one, uv takes a package from the first index that has it."""
    names = [name for name in settings if not (_NO_OP.fullmatch(name) or name in _INDEX_VARIABLES)]
    options = _given(requirements)
    if options is None:
        return [*names, "uv_pip_install_options"]
    if len(_indexes(options, settings)) > 1 or "extra-index-url" in options:
        names.append("more than one index")
    if any("://" in url for name in ("requirement", "constraint") for url in options.get(name, ())):
        names.append("a remote requirements file")
    return names


def environment_for_pip(
    requirements: Requirements, settings: UvSettings, pips_own: Options
) -> dict[str, str]:
    """If uv was told where to look, return an environment in which pip looks nowhere else."""
    options, env = _given(requirements) or {}, requirements.env
    indexes = _indexes(options, settings)
    if not indexes and "no-index" not in options:
        return env
    # An empty variable cannot take back what a file says, so the files are left out.
    kept = {name: values for name, values in pips_own.items() if name not in pip_settings.SOURCES}
    if "SSL_CERT_FILE" in env:
        kept.setdefault("cert", [env["SSL_CERT_FILE"]])
    for index in indexes:
        kept["index-url"] = [index]
        if host := re.match(r"http://(?:[^/]*@)?([^/]+)", index):
            kept["trusted-host"] = [*kept.get("trusted-host", ()), host[1]]
    return (
        {name: value for name, value in env.items() if not name.startswith("PIP_")}
        | {f"PIP_{n.upper().replace('-', '_')}": " ".join(v) or "1" for n, v in kept.items()}
        | {"PIP_CONFIG_FILE": os.devnull}
    )


def _given(requirements: Requirements) -> Options | None:
    options = pip_settings.parse(requirements.options, {})
    if options is not None:
        for option, value in requirements.other_options:
            options.setdefault(pip_settings.long_name(option), []).append(value)
    return options


def _indexes(options: Options, settings: UvSettings) -> set[str]:
    inherited = [settings[name] for name in _INDEX_VARIABLES if name in settings][:1]
    # uv's variable may give the index a name first.
    return {re.sub(r"^[\w.-]+=", "", url) for url in (*inherited, *options.get("index-url", ()))}
