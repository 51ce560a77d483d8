"""Writing a new plugin's folder from the templates beside this file."""

import re
from importlib import resources
from pathlib import Path
from string import Template

from remora.api import API_VERSION, AgentSettings, BadRequest, Conflict, RemoraError, Snapshot
from remora.discovery import find_plugins, is_built_in

_FILES = {
    "pyproject.toml": "pyproject.toml.in",
    "README.md": "README.md.in",
    ".gitignore": "gitignore.in",
    "remora_$word/__init__.py": "plugin.py.in",
    "tests/test_$word.py": "test.py.in",
}


def write_plugin(name: str) -> None:
    """Write the folder `name`, in the working directory."""
    _check_name(name)
    word = name.lower().replace("-", "_")
    values = {
        "name": name,
        "word": word,
        "module": f"remora_{word}",
        "distribution": f"remora-{word}".replace("_", "-"),
        "api_version": API_VERSION,
    }
    folder = Path(name)
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise Conflict(f"{name!r} already exists here; choose another name, or move it aside.")
        for path, template in _FILES.items():
            target = folder / Template(path).substitute(values)
            target.parent.mkdir(parents=True, exist_ok=True)
            text = (resources.files(__name__) / template).read_text()
            target.write_text(Template(text).substitute(values))
    except OSError as error:
        raise RemoraError(f"cannot write {error.filename or name}: {error.strerror}.") from None


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_-]{0,48}[A-Za-z0-9])?", name):
        raise BadRequest(
            f"{name[:60]!r} cannot name a plugin: use up to 50 letters, digits, '-' and '_', "
            "with a letter first and a letter or digit last."
        )
    # The name also becomes a configuration section, a snapshot section and a distribution.
    taken = {
        "agent",
        *AgentSettings.__struct_fields__,
        *Snapshot.__struct_fields__,
        *(entry.name for entry in find_plugins() if is_built_in(entry)),
    }
    if name.lower().replace("-", "_") in taken:
        raise Conflict(f"Remora itself uses the name {name!r}; choose another.")
