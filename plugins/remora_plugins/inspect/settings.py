"""The [inspect] section."""

from remora.api import Duration, Settings


class InspectSettings(Settings, frozen=True):
    stalled_after: Duration = Duration(10)
