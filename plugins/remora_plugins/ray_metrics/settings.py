"""The [ray_metrics] section."""

from remora.api import Duration, Settings


class RayMetricsSettings(Settings, frozen=True):
    port: int | None = None
    export_interval: Duration = Duration(10)
    max_series: int = 50_000

    def __post_init__(self) -> None:
        if self.port is not None and not 0 < self.port < 65536:
            raise ValueError("port must be from 1 to 65535")
        if self.export_interval < 1:
            raise ValueError("export_interval must be at least 1s, as Ray's is")
        if self.max_series < 1:
            raise ValueError("max_series must be above zero")
