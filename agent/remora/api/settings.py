"""The base of every configuration section, and the agent's own settings."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import msgspec

from remora.model.validation import Duration


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Subclass this to give a plugin a validated section. Raise ValueError in `__post_init__`."""

    env_aliases: ClassVar[Mapping[str, str]] = {}
    """Further variables that set a key, by key. The key's own `REMORA_*` variable beats them."""


class AgentSettings(Settings, frozen=True):
    """The top level of the configuration file."""

    gcs_address: str | None = None
    listen: str = "127.0.0.1:8265"
    advertise_address: str | None = None
    state_dir: str | None = None
    node_name: str | None = None
    ray_python: str | None = None
    auth: bool = True
    token_file: str | None = None
    allowed_hosts: tuple[str, ...] = ()
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_ca: str | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    hook_timeout: Duration = Duration(10)
    store_timeout: Duration = Duration(1.5)
    extra_plugins: dict[str, str] = msgspec.field(default_factory=dict)
    required_plugins: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("hook_timeout", "store_timeout"):
            if not getattr(self, name):
                raise ValueError(f"{name} must be above zero")
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
