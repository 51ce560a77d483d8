"""The [rayjob] section."""

import os

from remora.api import Duration, Settings

# A socket's path has at most 107 bytes. Ray needs 64 of them, and a cluster's own name 16.
_LONGEST_TEMP_DIR = 27


class RayJobSettings(Settings, frozen=True):
    temp_dir: str = "/tmp"
    start_timeout: Duration = Duration(300)

    def __post_init__(self) -> None:
        if not os.path.isabs(self.temp_dir) or len(os.fsencode(self.temp_dir)) > _LONGEST_TEMP_DIR:
            raise ValueError(
                f"temp_dir must be an absolute path of at most {_LONGEST_TEMP_DIR} bytes, "
                "because Ray keeps sockets under it"
            )
        if not self.start_timeout:
            raise ValueError("start_timeout must be above zero")
