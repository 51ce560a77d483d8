"""Setting keys of a config file, with the operator's comments left as they are."""

import contextlib
import json
import re
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from remora.api import ConfigError
from remora.host.config import read_text, read_toml

_FIRST_SECTION = re.compile(r"^[ \t]*\[|\Z", re.MULTILINE)


def with_settings(path: Path, settings: Mapping[str, str | int]) -> str:
    """Return the file's text, or that of the commented template, with these values in force.

    A key in a section is named as `section.key`.
    """
    if path.exists():
        text, wanted = read_text(path), read_toml(path)
    else:
        text = files("remora.service").joinpath("agent.toml").read_text()
        wanted = tomllib.loads(text)
    for name, value in settings.items():
        section, _, key = name.rpartition(".")
        line = f"{key} = {json.dumps(value, ensure_ascii=False)}"
        before, rest = _split_at(text, section) if section else ("", text)
        text = before + _with_line(rest, key, line)
        if isinstance(table := wanted.setdefault(section, {}) if section else wanted, dict):
            table[key] = value
    # TOML has spellings that an edit of one line gets wrong, such as a value over several.
    with contextlib.suppress(tomllib.TOMLDecodeError):
        if tomllib.loads(text) == wanted:
            return text
    raise ConfigError(f"cannot set {', '.join(settings)} in {path}; edit that file by hand.")


def _split_at(text: str, section: str) -> tuple[str, str]:
    """Cut the text after a section's header, which is uncommented or added if need be."""
    for comment in ("", "#[ \t]*"):
        if found := re.search(rf"^[ \t]*{comment}(\[{section}\].*)\n?", text, re.MULTILINE):
            return f"{text[: found.start()]}{found[1]}\n", text[found.end() :]
    return f"{text}\n[{section}]\n", ""


def _with_line(text: str, key: str, line: str) -> str:
    """Replace the key's line, or else its commented example, or else add one at the top."""
    top_level = _FIRST_SECTION.split(text, maxsplit=1)[0]
    for comment in ("", "#[ \t]*"):
        if found := re.search(rf"^[ \t]*{comment}{key}[ \t]*=.*", top_level, re.MULTILINE):
            return text[: found.start()] + line + text[found.end() :]
    return f"{line}\n{text}"
