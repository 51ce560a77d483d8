"""From what a user calls the address to the URL of an agent."""

import os
from urllib.parse import urlsplit

from remora.api import BadRequest, split_address

DEFAULT_URL = "http://127.0.0.1:8265"
VARIABLES = ("REMORA_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")


def agent_url(address: str | None) -> str:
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
    return f"http://{given}"


def _checked(url: str) -> str:
    parts = urlsplit(url)
    if parts.username is not None:
        raise BadRequest("The address holds a user name; send credentials with --headers.")
    usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    if not usable or parts.query or not (url.isascii() and url.isprintable()) or " " in url:
        raise ValueError
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
