"""When a job last wrote output of its own."""

import re
from collections import defaultdict
from datetime import datetime
from pathlib import Path

from remora.api.provisional import read_tail, without_colours

_TAIL_BYTES = 256 * 1024
# Ray prints these in every driver of the cluster, whichever job they are about.
_BROADCAST = re.compile(
    r"\(autoscaler \+(?:(?P<h>\d{1,9})h)?(?:(?P<m>\d\d?)m)?(?P<s>\d\d?)s[^)]*\) "
    r"|\((?P<raylet>raylet[^)]*)\) (?:\[(?P<date>\d{4}-\d\d-\d\d \d\d:\d\d:\d\d))?"
)


def last_output(log: Path) -> int | None:
    """Return the latest time that it can have been. This blocks.

    A log has only the time of its last write. But Ray's lines at its end have clocks of their own,
    which tell for how long at least nothing else was written.
    """
    lines = without_colours(read_tail(log, _TAIL_BYTES)).splitlines()
    try:
        # After the read, so that a write in between makes the result later, and never too early.
        written = log.stat().st_mtime
    except FileNotFoundError:
        return None
    clocks = defaultdict(list)
    for line in reversed(lines):
        if not (found := _BROADCAST.match(line)):
            break
        if (seconds := _clock(found)) is not None:
            clocks[found["raylet"]].append(seconds)
    silence = max([0, *(times[0] - times[-1] for times in clocks.values())])
    return int((written - silence) * 1000) if lines else None


def _clock(line: re.Match[str]) -> float | None:
    if line["s"]:
        return int(line["h"] or 0) * 3600 + int(line["m"] or 0) * 60 + int(line["s"])
    try:
        return datetime.fromisoformat(line["date"] or "").timestamp()
    except ValueError:
        return None
