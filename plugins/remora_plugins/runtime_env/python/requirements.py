"""Reading requirements, to find the local files whose content decides what gets installed."""

import functools
import json
import os
import re
import shlex
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from remora.api import JobFailure
from remora_plugins.runtime_env import files
from remora_plugins.runtime_env.fields.variables import REFERENCE, expand
from remora_plugins.runtime_env.python.pip_settings import home

WORKING_DIR = "RAY_RUNTIME_ENV_CREATE_WORKING_DIR"
ARCHIVES = (".whl", ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

_REQUIREMENTS = ("-r", "--requirement")
_CONSTRAINTS = ("-c", "--constraint")
_INCLUDES = (*_REQUIREMENTS, *_CONSTRAINTS, "--override")
_FIND_LINKS = ("-f", "--find-links")
_EDITABLE = ("-e", "--editable")
_WITH_PATH = (*_INCLUDES, *_FIND_LINKS, *_EDITABLE)
_OPTION = re.compile(r"(--[\w-]+|-\w)[=\s]*(.*)", re.DOTALL)
_BEFORE_OPTION = re.compile(r"\s+(?=--[a-z]|-[rcfi]\s)")
_REFERENCE_IN_FILE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_COMMENT = re.compile(r"(^|\s)#.*")
_AFTER_LOCATION = re.compile(r";|\s--|#|\[[\w\s,.-]*\](?=$|[\s;])")
_NOT_SOURCE = re.compile(r"\.git|\.venv|__pycache__|.*\.egg-info")
_MAX_FILE_BYTES = 16 * 2**20


def read_text(path: Path) -> str:
    if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
        raise JobFailure(f"The requirements file {path} is missing, or too large to be one.")
    data = path.read_bytes()
    # PowerShell's `pip freeze > requirements.txt` writes UTF-16.
    return data.decode(json.detect_encoding(data), errors="replace")


def logical_lines(texts: Iterable[str]) -> list[str]:
    """Ray's client sends a file's lines as it read them, with any BOM and comments."""
    text = "\n".join(texts).replace("\ufeff", "")
    joined = "\n".join(_COMMENT.sub("", line) for line in text.splitlines()).replace("\\\n", "")
    return [line.strip() for line in joined.split("\n") if line.strip()]


def project_name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "_", re.split(r"[^\w.-]", requirement)[0]).lower()


class Requirements:
    """Blocks while it reads. Relative paths start at `root`, the working directory, if any."""

    lines: list[str]
    """The given lines, fit for a file in another directory."""
    as_arguments: dict[str, list[str]]
    """Those of `lines` that are an option with a path."""
    packages: list[str]
    """Every requirement, with those of included files."""
    constraints: list[str]
    other_options: list[tuple[str, str]]
    """Every option that was met, except the includes that `packages` and `constraints` cover."""

    def __init__(
        self,
        lines: Sequence[str],
        options: Sequence[str],
        env: Mapping[str, str],
        root: Path | None,
    ) -> None:
        self.root = root
        self.env = {**env, WORKING_DIR: str(root)} if root else dict(env)
        self.lines, self.as_arguments = [], {}
        self.packages, self.constraints, self.other_options = [], [], []
        self.uses_root = False
        self.builds_in_root = False
        self._inputs: list[object] = [lines, options]
        self._seen: set[tuple[Path, bool]] = set()
        for line in lines:
            parts = []
            for part in map(self._expand, _parts(line)):
                # In a file of ours, a relative path would count from that file.
                located = self._note(part, root)
                parts.append(shlex.join(located) if located else part)
                if located:
                    self.as_arguments[parts[-1]] = located
            self.lines.append(" ".join(parts))
        self.options = [self._expand(option) for option in options]
        for word, following in zip(self.options, [*self.options[1:], ""], strict=False):
            if word.startswith(_WITH_PATH):
                option, equals, value = word.partition("=")
                if equals or word in _WITH_PATH:
                    self.note(option, [value if equals else following])
                else:
                    self.note(word[:2], [word[2:]])

    def note(self, option: str, values: Iterable[str]) -> None:
        """Add an option that the installer gets from its settings."""
        for value in values:
            self._note(f"{option} {shlex.quote(value)}", self.root)

    def digest(self) -> str:
        """The same for two working directories that differ only in files that are not installed."""
        return files.digest_of(self._inputs)

    def _expand(self, text: str) -> str:
        for name in (bare or braced for bare, braced in REFERENCE.findall(text)):
            if name != WORKING_DIR:
                self._inputs.append(os.fsencode(self.env.get(name, "")))
            elif self.root is None:
                raise JobFailure(f"It names ${{{WORKING_DIR}}}, but the job has no working_dir.")
            else:
                self.uses_root = True
        return expand(text, self.env)

    def _note(self, line: str, beside: Path | None, constrains: bool = False) -> list[str] | None:
        """Add what a line refers to. Return it as arguments, if it is an option with a path."""
        option, value = match.groups() if (match := _OPTION.fullmatch(line)) else ("", line)
        path = None
        if option in _FIND_LINKS:
            path = self._note_links(_unquoted(value), beside)
        elif option in _INCLUDES and (path := self._path(_unquoted(value), beside)):
            self._include(path, option in _CONSTRAINTS)
        elif option in ("", *_EDITABLE):
            target = _unquoted(value) if option else value
            location = _AFTER_LOCATION.split(re.sub(r"^[\w.\[\], -]+@\s*", "", target))[0].strip()
            is_path = "/" in location or location[:1] == "." or location.endswith(ARCHIVES)
            if is_path and (project := self._path(location, self.root)):
                self._add(project, links=False)
        if not option:
            (self.constraints if constrains else self.packages).append(line)
        elif not (path and option in _REQUIREMENTS + _CONSTRAINTS):
            self.other_options.append((option, str(path or value)))
        return [option, str(path)] if path else None

    def _note_links(self, location: str, beside: Path | None) -> Path | None:
        if location.startswith("~/"):
            location = home(self.env) + location[1:]
        path = self._path(location, beside)
        if path and not path.exists():
            path = self._path(location, self.root)
        if path:
            self._add(path, links=True)
        return path

    def _path(self, location: str, beside: Path | None) -> Path | None:
        if location.startswith("file:"):
            location = urllib.parse.unquote(re.sub("^file:(//(localhost)?)?", "", location))
        if "://" in location or not (beside or location.startswith("/")):
            return None
        path = Path(os.path.normpath((beside or Path()) / location))
        self.uses_root |= self._in_root(path)
        return path

    def _in_root(self, path: Path) -> bool:
        return self.root is not None and path.is_relative_to(self.root)

    def _include(self, path: Path, constrains: bool) -> None:
        if (path, constrains) in self._seen:
            return
        self._seen.add((path, constrains))
        if self.root and self._in_root(path) and not path.exists():
            raise JobFailure(f"The working_dir has no file {path.relative_to(self.root)}.")
        self._inputs.append(lines := logical_lines([read_text(path)]))
        for part in (part for line in lines for part in _parts(line)):
            # Here the installer expands variables, and it knows only one form.
            expanded = _REFERENCE_IN_FILE.sub(lambda name: self._expand(name[0]) or name[0], part)
            self._note(expanded, path.parent, constrains)

    def _add(self, path: Path, *, links: bool) -> None:
        if path.is_file():
            self._inputs.append(_content(path, files.file_version(path)))
        elif path.is_dir():
            inside = self._in_root(path)
            if inside and not links:
                # A build may read any file above its project, and an editable install runs them.
                self.builds_in_root, path = True, self.root or path
            for file in sorted(filter(Path.is_file, path.iterdir() if links else _sources(path))):
                # A wheelhouse of the node's may be too large to read, and does not move.
                version = files.file_version(file)
                content = _content(file, version) if inside or not links else version
                self._inputs.append((os.fsencode(file.relative_to(path)), content))


def _parts(line: str) -> list[str]:
    """A line may have several options, such as `--no-index --find-links wheels`."""
    return _BEFORE_OPTION.split(line) if line.startswith("-") else [line]


def _unquoted(value: str) -> str:
    """pip reads an option's value as a shell would."""
    try:
        return " ".join(shlex.split(value))
    except ValueError:
        return value  # Such as a quote in the path of the working_dir.


def _sources(project: Path) -> Iterator[Path]:
    for parent, directories, names in os.walk(project):
        leftovers = ("build",) if {"setup.py", "pyproject.toml"} & {*names} else ()
        directories[:] = [
            d for d in directories if not (_NOT_SOURCE.fullmatch(d) or d in leftovers)
        ]
        yield from (Path(parent, name) for name in names)


@functools.lru_cache(maxsize=512)
def _content(path: Path, version: str) -> str:
    return files.file_digest(path)
