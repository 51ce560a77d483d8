"""The [cluster] section."""

from remora.api import Duration, Settings


class ClusterSettings(Settings, frozen=True):
    heartbeat: Duration = Duration(5)
    peer_timeout: Duration = Duration(1.5)
    keep_dead_for: Duration = Duration(30 * 86400)

    def __post_init__(self) -> None:
        for name in ("heartbeat", "peer_timeout"):
            if not getattr(self, name):
                raise ValueError(f"{name} must be above zero")

    @property
    def silent_after_ms(self) -> int:
        """The age at which a heartbeat is overdue."""
        return int(3 * self.heartbeat * 1000)

    @property
    def republish_ms(self) -> int:
        """Long enough for every agent to notice an empty store and to start filling it."""
        return int(2 * self.heartbeat * 1000)
