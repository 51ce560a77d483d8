"""Reading pip's files, variables and options the way pip does."""

import configparser
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from remora_plugins.runtime_env import files

Options = dict[str, list[str]]
"""Values by long option, without its dashes. A switch that is on has none."""

SOURCES = {"index-url", "extra-index-url", "find-links", "no-index"}
"""The options that say where packages come from."""
UNREADABLE = "unreadable-file"
"""A pseudo-option for a config file that we cannot read, which leaves the install to pip."""

_NO_OP_SWITCHES = {"disable-pip-version-check", "no-cache-dir", "no-cache", "no-input", "no-color"}
_NO_OP_SWITCHES |= {"no-warn-script-location", "break-system-packages", "quiet", "verbose"}
NO_OP = _NO_OP_SWITCHES | {"root-user-action", "progress-bar", "cache-dir", "retries"}
NO_OP |= {"config-file"}
"""The options that have no effect on what is installed."""

_SHORT = {"-i": "index-url", "-f": "find-links", "-c": "constraint", "-r": "requirement"}
_SHORT |= {"-e": "editable", "-q": "quiet", "-v": "verbose"}
_SWITCHES = {"no-index", "no-deps", "pre", "require-hashes"}
_LISTS = {"find-links", "constraint", "requirement", "editable", "trusted-host"}
_LISTS |= {"only-binary", "no-binary", "extra-index-url"}
_KNOWN = _SWITCHES | _LISTS | NO_OP | {"index-url", "cert", "timeout"}
_ON = ("y", "yes", "t", "true", "on", "1")
_OFF = ("n", "no", "f", "false", "off", "0")


def home(env: Mapping[str, str]) -> str:
    return env.get("HOME") or os.path.expanduser("~")


def configured(env: Mapping[str, str], prefix: str) -> Options:
    """Return what the files and variables say to the pip of the interpreter in `prefix`."""
    options: Options = {}
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _files(env, prefix):
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, encoding="utf-8")
        except (configparser.Error, UnicodeError):
            options.setdefault(UNREADABLE, []).append(files.file_digest(Path(path)))
            continue
        if not os.path.isabs(path):
            options.setdefault(UNREADABLE, []).append(path)
        for section in sections.keys() & parser.sections():
            sections[section] |= {_normal(key): value for key, value in parser.items(section)}
    variables = {_normal(name[4:]): text for name, text in env.items() if name.startswith("PIP_")}
    for source in (*sections.values(), variables):
        # pip ignores an empty value, so that of an earlier source stays.
        for name, value in filter(all, source.items()):
            if name in _SWITCHES and value.lower() in _OFF:
                options.pop(name, None)
            elif name in _SWITCHES and value.lower() in _ON:
                options[name] = []
            else:
                options[name] = value.split() if name in _LISTS else [value]
    return options


def parse(words: Sequence[str], over: Options) -> Options | None:
    """Add a command line to the settings. None if it has a word that we do not know."""
    options, ahead = dict(over), list(words)
    while ahead:
        word, has_value, value = ahead.pop(0).partition("=")
        name = long_name(word)
        if name not in _KNOWN or not word.startswith("--" if has_value else "-"):
            return None
        if name in _SWITCHES | _NO_OP_SWITCHES:
            options[name] = []
        elif has_value or ahead:
            earlier = options.get(name, []) if name in _LISTS else []
            options[name] = [*earlier, value if has_value else ahead.pop(0)]
        else:
            return None
    return options


def long_name(option: str) -> str:
    return _SHORT.get(option) or option.removeprefix("--").replace("default-timeout", "timeout")


def _normal(key: str) -> str:
    return long_name(key.lower().replace("_", "-"))


def _files(env: Mapping[str, str], prefix: str) -> Iterator[str]:
    """Each overrides those before it."""
    own = env.get("PIP_CONFIG_FILE", "")
    if own == os.devnull:
        return
    yield from (f"{d}/pip/pip.conf" for d in (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"))
    yield "/etc/pip.conf"
    if not os.path.exists(own):
        yield f"{home(env)}/.pip/pip.conf"
        yield f"{env.get('XDG_CONFIG_HOME') or f'{home(env)}/.config'}/pip/pip.conf"
    yield f"{prefix}/pip.conf"
    if own:
        yield own
