"""Resolving --address, or the variables that stand for it, to an agent's URL."""

import contextlib
import http.client
import os
from collections.abc import Callable
from urllib.parse import urlsplit

from remora.model.addresses import split_address
from remora.model.errors import BadRequest, PluginError, RemoraError, Unavailable
from remora.tokens import find_token

DEFAULT_URL = "http://127.0.0.1:8265"
VARIABLES = ("REMORA_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")

_PROBE_SECONDS = 5


def agent_url(address: str | None, token: str | None, notify: Callable[[str], None]) -> str:
    """Return the URL for `address`, or for the first of `VARIABLES` that is set."""
    sources = [("The address", address), *((name, os.environ.get(name)) for name in VARIABLES)]
    source, given = next(((name, value.strip()) for name, value in sources if value), ("", "auto"))
    if given == "auto":
        return DEFAULT_URL
    try:
        if "://" in given:
            return _checked(given)
        split_address(given)
    except ValueError:
        raise BadRequest(
            f"{source} is {given!r}; pass an agent's URL, such as --address {DEFAULT_URL}."
        ) from None
    return f"http://{_locate(given, token) if _is_not_http(given, notify) else given}"


def _is_not_http(address: str, notify: Callable[[str], None]) -> bool:
    """Whether something else listens there. If nothing does, the first request will say so."""
    with contextlib.closing(http.client.HTTPConnection(address, timeout=_PROBE_SECONDS)) as probe:
        try:
            probe.request("GET", "/-/healthz")
            probe.getresponse().close()
        except (http.client.HTTPException, ConnectionResetError):
            return True
        except TimeoutError:
            # A GCS that hangs looks like an agent that is still starting, so we go on waiting.
            notify(
                f"{address} does not answer. If that is a GCS, it cannot name an agent now; "
                f"pass an agent's URL, such as --address {DEFAULT_URL}."
            )
        except (OSError, UnicodeError):
            pass
    return False


def _locate(address: str, token: str | None) -> str:
    from remora.discovery import call_hook, find_plugins_preferring

    token = token or find_token()
    for entry in find_plugins_preferring("gcs"):
        try:
            for found in call_hook(entry, "locate_agent", address=address, token=token):
                split_address(found)
                return str(found)
        except (Exception, SystemExit) as error:
            if isinstance(error, RemoraError) and not isinstance(error, Unavailable | PluginError):
                raise
    raise BadRequest(
        f"{address} answers neither as an agent nor as a GCS; for TLS, pass https://{address}."
    )


def _checked(url: str) -> str:
    parts = urlsplit(url)
    if parts.username is not None:
        raise BadRequest("The address holds a user name; send credentials with --headers.")
    usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    if not usable or parts.query or not (url.isascii() and url.isprintable()) or " " in url:
        raise ValueError
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
