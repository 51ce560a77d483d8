"""Setting top-level keys of a config file, with the operator's comments left as they are."""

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


def with_settings(path: Path, settings: Mapping[str, str | bool]) -> str:
    """Return the file's text, or that of the commented template, with these values in force."""
    if path.exists():
        text, before = read_text(path), read_toml(path)
    else:
        text = files("remora.service").joinpath("agent.toml").read_text()
        before = tomllib.loads(text)
    for key, value in settings.items():
        text = _with_line(text, key, f"{key} = {json.dumps(value, ensure_ascii=False)}")
    # TOML has spellings that an edit of one line gets wrong, such as a value over several.
    with contextlib.suppress(tomllib.TOMLDecodeError):
        if tomllib.loads(text) == {**before, **settings}:
            return text
    raise ConfigError(f"cannot set {', '.join(settings)} in {path}; edit that file by hand.")


def _with_line(text: str, key: str, line: str) -> str:
    """Replace the key's line, or else its commented example, or else add one at the top."""
    top_level = _FIRST_SECTION.split(text, maxsplit=1)[0]
    for comment in ("", "#[ \t]*"):
        if found := re.search(rf"^[ \t]*{comment}{key}[ \t]*=.*", top_level, re.MULTILINE):
            return text[: found.start()] + line + text[found.end() :]
    return f"{line}\n{text}"
