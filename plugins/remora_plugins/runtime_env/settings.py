"""The `[runtime_env]` section."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import msgspec

from remora.api import Duration, Settings, Size

# A shorter lease could expire between two renewals, or between an upload and its submission.
_SHORTEST_LEASE_SECONDS = 2.0


class RuntimeEnvSettings(Settings, frozen=True):
    env_aliases: ClassVar[Mapping[str, str]] = {
        "reference_expiry": "RAY_RUNTIME_ENV_TEMPORARY_REFERENCE_EXPIRATION_S"
    }

    reference_expiry: Duration = Duration(600)
    max_package_size: Size = Size(500 * 2**20)
    max_unpacked_size: Size = Size(5 * 2**30)
    max_entries: Annotated[int, msgspec.Meta(ge=1)] = 200_000
    cache_size: Size = Size(10 * 2**30)
    setup_timeout: Duration = Duration(600)
    download_timeout: Duration = Duration(30)
    download_tries: Annotated[int, msgspec.Meta(ge=1, le=20)] = 3
    use_uv: bool = True

    def __post_init__(self) -> None:
        for name in ("max_package_size", "max_unpacked_size", "setup_timeout", "download_timeout"):
            if not getattr(self, name):
                raise ValueError(f"{name} must be above zero")

    @property
    def lease_seconds(self) -> float:
        return max(float(self.reference_expiry), _SHORTEST_LEASE_SECONDS)
