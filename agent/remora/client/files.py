"""Reading the text files that a runtime environment is written in, or that it names."""

import json
import re
from pathlib import Path
from typing import Any

import msgspec

from remora.model.errors import BadRequest


def read_text(path: Path, subject: str) -> str:
    try:
        data = path.read_bytes()
        # PowerShell's `pip freeze > requirements.txt` writes UTF-16.
        return re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise BadRequest(f"Cannot read {subject} {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadRequest(f"Cannot read {subject} {path}: it is not UTF-8 text.") from None


def read_mapping(path: Path, subject: str) -> dict[str, Any]:
    """Return the mapping in a YAML or JSON file. An empty file holds an empty one."""
    text = read_text(path, subject)
    try:
        # First, because JSON that is indented with tabs is not YAML.
        data = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        data = _parse_yaml(text, f"Cannot read {subject} {path}")
    if not isinstance(data, dict | None):
        raise BadRequest(f"Cannot read {subject} {path}: it must hold keys and their values.")
    return data or {}


def _parse_yaml(text: str, failure: str) -> object:
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a secret.
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise BadRequest(f"{failure}{line}: {cause}.") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise BadRequest(f"{failure}: it is neither YAML nor JSON.") from None


def read_requirements(path: Path, subject: str) -> list[str]:
    """Return a requirements file as one item for each requirement or option."""
    lines = re.sub(r"(?m)(^|[ \t])#.*", "", read_text(path, subject)).replace("\\\n", "")
    return [line.strip() for line in lines.split("\n") if line.strip()]
