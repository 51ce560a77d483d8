"""TLS for Ray's gRPC, from Ray's own variables."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from remora.model.errors import ConfigError

if TYPE_CHECKING:
    from ssl import SSLContext


def ray_tls(*, server: bool = False) -> SSLContext | None:
    """Both sides show the same certificate, and check it by one authority."""
    import ssl

    if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
        return None
    authority = os.environ.get("RAY_TLS_CA_CERT")
    purpose = ssl.Purpose.CLIENT_AUTH if server else ssl.Purpose.SERVER_AUTH
    try:
        context = ssl.create_default_context(purpose, cafile=authority)
        context.load_cert_chain(
            os.environ["RAY_TLS_SERVER_CERT"], os.environ["RAY_TLS_SERVER_KEY"], password=""
        )
    except KeyError as error:
        raise ConfigError(f"RAY_USE_TLS is set, so {error.args[0]} must be set too.") from None
    except OSError as error:
        raise ConfigError(f"the RAY_TLS_* files cannot be loaded: {error.strerror}.") from None
    if authority:
        context.verify_mode = ssl.CERT_REQUIRED
    # Python 3.13 is stricter than gRPC about certificates that are made as Ray's manual shows.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(["h2"])
    return context
