"""The [redis] section, and the server that an address names."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from remora.api import ConfigError, Settings
from remora.api.provisional import join_address

_DEFAULT_PORT = 6379


class RedisSettings(Settings, frozen=True):
    password_file: str | None = None
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None

    def __post_init__(self) -> None:
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    database: int
    tls: bool
    user: str | None
    password: str | None = field(repr=False)

    def __str__(self) -> str:
        return f"Redis at {join_address(self.host, self.port)}"


def parse_address(address: str, settings: RedisSettings) -> Server:
    # The error never quotes the address: in a malformed one, nobody can tell where the password is.
    malformed = ConfigError(
        "gcs_address is not redis://[USER:PASSWORD@]HOST[:PORT][/DB]; "
        "in a password, percent-encode any of / ? # [ ] and spaces."
    )
    try:
        url = urlsplit(address)
        port = url.port
    except ValueError:
        raise malformed from None
    if not url.hostname or re.search(r"[\s?#]", address):
        raise malformed
    if not re.fullmatch(r"(/[0-9]{0,9})?", url.path):
        raise malformed
    if url.password and settings.password_file:
        raise ConfigError("gcs_address has a password, and so has [redis] password_file; keep one.")
    tls = url.scheme == "rediss"
    if not tls and (settings.tls_ca or settings.tls_cert):
        raise ConfigError("[redis] has TLS settings, so gcs_address must start with rediss://.")
    password = unquote(url.password or "")
    return Server(
        host=url.hostname,
        port=_DEFAULT_PORT if port is None else port,
        database=int(url.path[1:] or 0),
        tls=tls,
        user=unquote(url.username or "") or None,
        password=_read_password(settings.password_file) if settings.password_file else password,
    )


def _read_password(file: str) -> str:
    subject = f"[redis] password_file {file}"
    try:
        data = Path(file).expanduser().read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ConfigError(f"cannot read {subject}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{subject} is not UTF-8 text.") from None
    if not (password := text.strip()):
        raise ConfigError(f"{subject} is empty.")
    return password
