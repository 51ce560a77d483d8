"""Patterns in the style of .gitignore, as Ray reads them.

Ray differs from git and from today's pathspec. The last pattern that matches a path decides.
`name/` matches what is in a directory but not the directory, so `!name/file` works after it. And
`!name` brings back only that path, not what is below it.
"""

import re
from collections.abc import Iterable

from remora.model.errors import BadRequest

_TOKEN = re.compile(r"\\(?P<escaped>.?)|\[(?P<negated>!?+)(?P<set>\]?+[^\]]*)\]|.", re.DOTALL)
_WILDCARDS = {"*": "[^/]*", "?": "[^/]"}
_NOTHING = "(?!)"


class IgnoreRules:
    """One list of patterns. Unlike in git, a `!` undoes nothing of another list."""

    def __init__(self, lines: Iterable[str], source: object) -> None:
        patterns = [text for line in lines if (text := line.strip()) and text[0] != "#"]
        self._last_first = [(text, _compile(text, source)) for text in reversed(patterns)]

    def exclude(self, path: str) -> bool:
        path = f"/{path}"
        for text, regex in self._last_first:
            if regex.fullmatch(path):
                return text[0] != "!"
        return False

    def exclude_all_in(self, directory: str) -> bool:
        """Whether nothing below a directory can be kept, so that it need not be walked."""
        for text, regex in self._last_first:
            if text[0] == "!":
                break
            if text.endswith(("/", "/**")) and regex.fullmatch(f"/{directory}/"):
                return True
        return False


def _compile(pattern: str, source: object) -> re.Pattern[str]:
    try:
        return re.compile(_translate(pattern), re.DOTALL)
    except re.error as error:
        raise BadRequest(f"{source} has a bad pattern, {pattern!r}: {error.msg}.") from None


def _translate(pattern: str) -> str:
    """Return a regular expression for paths that start with a slash."""
    glob = pattern.removeprefix("!").removeprefix("\\")
    if glob in ("", "/"):
        return _NOTHING
    if "/" not in glob.removesuffix("/") and glob not in ("**", "**/"):
        glob = f"**/{glob}"
    if glob.endswith("/"):
        glob += "**"
    *parents, last = segments = glob.removeprefix("/").split("/")
    if segments[:2] == ["**", "**"]:
        return _NOTHING  # As in Ray, where `**/` and `!**/` have no effect.
    regex = "".join("(?:/.+)?" if name == "**" else _segment(name) for name in parents)
    if last == "**":
        return f"{regex}/.*"
    covers_contents = last != "*" and not pattern.startswith("!")
    return regex + _segment(last) + ("(?:/.*)?" if covers_contents else "")


def _segment(glob: str) -> str:
    return "/[^/]+" if glob == "*" else "/" + _TOKEN.sub(_token, glob)


def _token(match: re.Match[str]) -> str:
    if match["escaped"] is not None:
        return re.escape(match["escaped"])
    if match["set"] is not None:
        members = re.escape(match["set"]).replace(r"\-", "-")
        return f"[^{members}]" if match["negated"] else f"[{members}]"
    return _WILDCARDS.get(match[0]) or re.escape(match[0])
