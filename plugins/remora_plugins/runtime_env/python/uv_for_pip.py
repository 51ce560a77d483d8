"""When uv may install a `pip` field: only where it is known to give what pip would.

Everything here is an allow-list. uv gets requirements that we have read, and none of the user's
files, pip's settings or its own.
"""

import math
import os
import re
import urllib.parse
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from remora_plugins.runtime_env.python import pip_settings
from remora_plugins.runtime_env.python.pip_settings import Options
from remora_plugins.runtime_env.python.requirements import ARCHIVES, Requirements

_NAME = r"[A-Za-z0-9][\w.-]*+(?:\s*+\[[\w\s,.-]*+\])?"
# A range that names a pre-release lets pip take later ones, while uv still prefers a release.
_CLAUSE = r"\s*+(?:[=!]=\s*+\d[\w.+*]*+|(?:[<>]=?|~=)\s*+\d[\d.]*+(?:post\d+)?)"
_MARKER = (
    r"(?:\s*+;(?:[\s()<>=!]|and|or|'[\w.*]*'|\"[\w.*]*\"|python_(?:full_)?version|os_name"
    r"|sys_platform|platform_(?:system|machine|python_implementation)|implementation_name)++)?"
)
_HASHES = r"(?:\s*+--hash=sha256:[0-9a-f]{64})*+"
_NAMED = re.compile(rf"(?P<name>{_NAME})(?:{_CLAUSE}(?:\s*+,{_CLAUSE})*+)?{_MARKER}{_HASHES}", re.A)
_WHEEL = re.compile(
    rf"(?:(?:{_NAME}\s*+@\s*+)?(?P<url>(?:https?://|file:///)[\w.+%:@/-]+\.whl)|[\w.+/-]+\.whl)"
    rf"(?:(?=\s){_MARKER})?",
    re.A,
)

_SWITCHES = {"no-index", "no-deps", "require-hashes"}
# `Requirements` has followed these already, wherever they were given.
_FOLLOWED = {"requirement", "constraint", "find-links"}
_VALUES = {"index-url", "extra-index-url", "trusted-host", "only-binary", "cert", "timeout"}
_ALLOWED = _SWITCHES | _FOLLOWED | _VALUES | pip_settings.NO_OP
_PIP_TIMEOUT = "15"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class UvInstall:
    arguments: list[str]
    variables: dict[str, str]
    """URLs go here, because they may hold passwords and every user can read a command line."""


def translate(requirements: Requirements, settings: Options) -> UvInstall | None:
    """Return what makes uv install these as pip would, or None to leave them to pip."""
    options = _all_options(requirements, settings)
    if options is None or not _only_names_and_wheels(requirements):
        return None
    try:
        index = _index_variables(options)
        timeout = math.ceil(float(options.get("timeout", [_PIP_TIMEOUT])[0]))
        wheels = filter(None, map(_WHEEL.fullmatch, requirements.packages))
        urls = [*(index or {}).values(), *(wheel["url"] or "" for wheel in wheels)]
        hosts = {urllib.parse.urlsplit(url).hostname for url in urls}
    except (ValueError, OverflowError):
        return None
    ca = _ca_variables(options, requirements.env)
    if index is None or ca is None or _in_netrc(hosts, requirements.env):
        return None
    arguments = ["--no-config", *(f"--{name}" for name in sorted(_SWITCHES & options.keys()))]
    for name in ("trusted-host", "only-binary"):
        arguments += [f"--{name}={value}" for value in options.get(name, ())]
    # One hash makes pip ask for all.
    if "require-hashes" not in options and any("--hash" in p for p in requirements.packages):
        arguments.append("--require-hashes")
    return UvInstall(arguments, index | ca | {"UV_HTTP_TIMEOUT": str(timeout)})


def without_uv_settings(env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if name == "UV_CACHE_DIR" or not (name.startswith("UV_") or name == "SSL_CLIENT_CERT")
    }


def _all_options(requirements: Requirements, settings: Options) -> Options | None:
    options = pip_settings.parse(requirements.options, settings)
    if options is None or not options.keys() <= _ALLOWED:
        return None
    if any(options.get(name) for name in _SWITCHES):
        return None  # Neither on nor off.
    options["find-links"] = []
    for option, value in requirements.other_options:
        name = pip_settings.long_name(option)
        if name in ("no-index", "require-hashes") and not value:
            options[name] = []
        elif not re.fullmatch(r"[^\s'\"\\$]+", value):
            return None
        elif name == "index-url" and "no-index" not in options:
            options |= {name: [value], "extra-index-url": []}
        elif name in ("find-links", "trusted-host", "only-binary"):
            options[name] = [*options.get(name, ()), value]
        else:
            return None
    return options if set(options.get("only-binary", ())) <= {":all:"} else None


def _only_names_and_wheels(requirements: Requirements) -> bool:
    """Names and wheels. The two build, clone and link projects in different ways."""

    def is_named(line: str) -> bool:
        match = _NAMED.fullmatch(line)
        return match is not None and not match["name"].partition("[")[0].endswith(ARCHIVES)

    return all(is_named(line) or _WHEEL.fullmatch(line) for line in requirements.packages) and all(
        is_named(line) and "--hash" not in line for line in requirements.constraints
    )


def _index_variables(options: Options) -> dict[str, str] | None:
    """Return None for several sources: if two have a version, pip and uv may pick differently."""
    # pip skips a wheelhouse that does not exist.
    links = {link for link in options["find-links"] if link[:1] != "/" or os.path.exists(link)}
    if "no-index" in options:
        if len(links) > 1 or not all(map(_is_wheelhouse, links)):
            return None
        return {"UV_FIND_LINKS": links.pop()} if links else {}
    if links or options.get("extra-index-url"):
        return None
    if "index-url" not in options:
        return {}
    [url] = options["index-url"]
    index = urllib.parse.urlsplit(url)
    trusted = {*_LOOPBACK, *options.get("trusted-host", ())}
    is_trusted = not trusted.isdisjoint((index.hostname, index.netloc.rpartition("@")[2]))
    # pip ignores an index in plain HTTP that it was not told to trust.
    is_used = index.scheme == "https" or (index.scheme == "http" and is_trusted)
    return {"UV_INDEX_URL": url} if is_used else None


def _is_wheelhouse(link: str) -> bool:
    """A directory in which pip finds no pages of further links. uv splits the name at commas."""
    path = Path(link)
    return path.is_absolute() and path.is_dir() and "," not in link and not any(path.glob("*.htm*"))


def _ca_variables(options: Options, env: Mapping[str, str]) -> dict[str, str] | None:
    """Return the variables that give uv the certificate authorities that pip has."""
    bundles = [*filter(None, map(env.get, ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")))]
    bundles += options.get("cert", ())
    if not bundles:
        return {"UV_SYSTEM_CERTS": "1"}
    is_file = os.path.isabs(bundles[0]) and os.path.isfile(bundles[0])
    return {"SSL_CERT_FILE": bundles[0], "SSL_CERT_DIR": ""} if is_file else None


def _in_netrc(hosts: Collection[str | None], env: Mapping[str, str]) -> bool:
    """pip always sends a netrc login, and uv only when refused, so they may see other files."""
    own = [f"{pip_settings.home(env)}/{name}" for name in (".netrc", "_netrc")]
    paths = map(Path, [env["NETRC"]] if "NETRC" in env else own)
    readable = (path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK))
    words = (word for path in readable for word in path.read_text(errors="replace").split())
    return any(hosts) and not {"default", *hosts}.isdisjoint(words)
