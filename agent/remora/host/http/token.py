"""Choosing the agent's token, and making one for an agent that stands alone."""

import contextlib
import logging
import os
import secrets
from pathlib import Path

from remora.api import AgentSettings, ConfigError
from remora.atomic_files import write_atomically
from remora.tokens import auth_is_disabled, default_token_path, find_token, read_token

log = logging.getLogger("remora")


def own_token_file(settings: AgentSettings) -> Path | None:
    """Return the token file that was given to the agent alone, where Ray would not look."""
    if settings.token_file:
        return Path(settings.token_file)
    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    if credentials and (credential := Path(credentials, "token")).exists():
        return credential
    return None


def existing_token(settings: AgentSettings) -> str | None:
    if auth_is_disabled():
        return None
    file = own_token_file(settings)
    return read_token(file) if file else find_token()


def choose_token(settings: AgentSettings) -> str | None:
    token = existing_token(settings)
    if token or not settings.auth:
        return token
    path = default_token_path()
    if settings.gcs_address:
        raise ConfigError(
            "no token was found, and all nodes of a cluster need the same one: copy the "
            f"cluster's to {path} or set RAY_AUTH_TOKEN; for a cluster with none, use --no-auth."
        )
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Exclusive, so that agents which start together end up with the same token.
        with contextlib.suppress(FileExistsError):
            write_atomically(path, secrets.token_hex(32).encode(), exclusive=True)
            log.info("No token was found, so one was created in %s. Clients find it there.", path)
    except OSError as error:
        raise ConfigError(
            f"no token was found, and {path} cannot be created ({error.strerror}); "
            "set RAY_AUTH_TOKEN or token_file."
        ) from None
    return read_token(path)
