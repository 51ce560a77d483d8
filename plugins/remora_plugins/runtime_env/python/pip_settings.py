"""pip's settings, and saying them to uv, which reads none of them.

Otherwise a node whose pip.conf names a private index would install from the public one.
"""

import configparser
import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

Options = dict[str, list[str]]
"""Values by long option, without its dashes. A switch that is on has none."""

_SHORT = {"-i": "index-url", "-f": "find-links", "-c": "constraint", "-r": "requirement"}
_SHORT |= {"-e": "editable", "-q": "quiet", "-v": "verbose"}
_SWITCHES = {"no-index", "no-deps", "pre", "require-hashes", "quiet", "verbose"}
_LISTS = {"find-links", "constraint", "requirement", "editable", "trusted-host"}
_LISTS |= {"only-binary", "no-binary", "extra-index-url"}
# In variables, because URLs may hold passwords and every user can read a command line.
_VARIABLES = {"index-url": "UV_INDEX_URL", "extra-index-url": "UV_EXTRA_INDEX_URL"}
_VARIABLES |= {"cert": "SSL_CERT_FILE", "timeout": "UV_HTTP_TIMEOUT"}
_IDLE_SWITCHES = {"disable-pip-version-check", "no-cache-dir", "no-cache", "no-input", "no-color"}
_IDLE_SWITCHES |= {"no-warn-script-location", "break-system-packages"}
_IDLE = _IDLE_SWITCHES | {"root-user-action", "progress-bar", "cache-dir", "retries", "config-file"}
_SHARED = _SWITCHES | _LISTS | _VARIABLES.keys() | _IDLE
_IN_FILES_ONLY_FOR_PIP = {"--trusted-host", "--pre", "--prefer-binary", "--use-feature"}
# A backslash stands for a line that is continued in the middle of a requirement.
_IN_FILES_ONLY_FOR_PIP |= {"\\"}


def configured(env: Mapping[str, str], python: Path) -> Options:
    """Return what pip's files and variables say about installing."""
    home, own = env.get("HOME", "/nonexistent"), env.get("PIP_CONFIG_FILE", "")
    paths = [f"{d}/pip/pip.conf" for d in env.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    paths.append("/etc/pip.conf")
    if not os.path.exists(own):
        config_home = env.get("XDG_CONFIG_HOME") or f"{home}/.config"
        paths += [f"{home}/.pip/pip.conf", f"{config_home}/pip/pip.conf"]
    parser = configparser.RawConfigParser(strict=False)
    for path in [] if own == os.devnull else [*paths, f"{python.parent.parent}/pip.conf", own]:
        with contextlib.suppress(configparser.Error, UnicodeError):
            parser.read(path, encoding="utf-8-sig")
    pairs = [pair for s in ("global", "install") if s in parser for pair in parser.items(s)]
    pairs += [(name[4:], value) for name, value in env.items() if name.startswith("PIP_")]
    options: Options = {}
    for key, value in pairs:
        name = _long_name(key.lower().replace("_", "-"))
        if name not in _SWITCHES:
            options[name] = value.split() if name in _LISTS else [value]
        elif value.lower() in ("", "0", "no", "false", "off"):
            options.pop(name, None)
        else:
            options[name] = []
    return options


def parse(words: Sequence[str], over: Options) -> Options | None:
    """Add a command line to the settings. None if not both installers know all of it."""
    options, ahead = dict(over), list(words)
    while ahead:
        word, has_value, value = ahead.pop(0).partition("=")
        name = _SHORT.get(word) or _long_name(word)
        if name not in _SHARED or not word.startswith("-"):
            return None
        if name in _SWITCHES | _IDLE_SWITCHES:
            options[name] = []
        elif has_value or ahead:
            earlier = options.get(name, []) if name in _LISTS else []
            options[name] = [*earlier, value if has_value else ahead.pop(0)]
        else:
            return None
    return options if options.keys() <= _SHARED else None


def for_uv(options: Options, in_files: Collection[str]) -> tuple[list[str], dict[str, str]] | None:
    """Return the arguments and variables that make uv do as pip would, if any do."""
    if _IN_FILES_ONLY_FOR_PIP.intersection(in_files):
        return None
    dropped = set(_IDLE)
    if "no-index" in options or "--no-index" in in_files:
        dropped |= {"index-url", "extra-index-url"}
    if "-i" in in_files or "--index-url" in in_files:
        dropped.add("index-url")
    # pip picks the best version of all its indexes, and trusts the system's authorities.
    arguments = ["--no-config", "--index-strategy=unsafe-best-match"]
    variables = {"UV_SYSTEM_CERTS": "1"}
    for name, values in options.items():
        if name in dropped:
            continue
        if name in _VARIABLES:
            text = " ".join(values)
            variables[_VARIABLES[name]] = text.partition(".")[0] if name == "timeout" else text
        elif name in _SWITCHES:
            arguments.append(f"--{name}")
        else:
            # pip passes over a wheelhouse that is not there, and uv stops at it.
            absent = [v for v in values if name == "find-links" and _is_missing_path(v)]
            arguments += [f"--{name}={value}" for value in values if value not in absent]
    return arguments, variables


def _is_missing_path(location: str) -> bool:
    return location.startswith("/") and not os.path.exists(location)


def _long_name(option: str) -> str:
    return option.removeprefix("--").replace("default-timeout", "timeout")
