"""The times of a cron expression in a zone, as milliseconds since the epoch."""

import bisect
import itertools
import re
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo

from cronsim import CronSim, CronSimError

from remora.api import BadRequest

_LONGEST_EXPRESSION = 1000
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_LONG_NAMES = re.compile(
    "monday|tuesday|wednesday|thursday|friday|saturday|sunday|january|february|march|april|june"
    "|july|august|september|october|november|december"
)
_RANGES = {
    "second": "within 0 to 59",
    "minute": "within 0 to 59",
    "hour": "within 0 to 23",
    "day-of-month": "within 1 to the month's last day",
    "month": "within 1 to 12, or jan to dec",
    "day-of-week": "within 0 to 7, or sun to sat",
}
_SIZES = {"day-of-week": 7, "month": 12, "day-of-month": 31, "hour": 24, "minute": 60, "second": 60}


class Cron:
    def __init__(self, expression: str, zone: str) -> None:
        """Raises `BadRequest` for either."""
        self.zone = _zone(zone)
        try:
            fields = _fields(expression)
            self._seconds = sorted(CronSim(" ".join(fields), datetime.now(UTC)).seconds)
        except (CronSimError, ValueError) as error:
            field = str(error).removeprefix("Bad ")
            cause = _cause(field, fields) if field in _RANGES else error
            problem = f"The cron expression {expression[:80]!r} cannot be used: {cause}."
            raise BadRequest(problem) from None
        # With seconds, the library would run a time of day twice when the clocks go back.
        self._minutes = " ".join(fields[-5:])

    def after(self, time: int) -> Iterator[int]:
        """Yield the times after this one, each once and in order."""
        start = datetime.fromtimestamp(time // 1000 - 60, self.zone)
        for minute in CronSim(self._minutes, start):
            for second in self._seconds:
                if (candidate := (int(minute.timestamp()) + second) * 1000) > time:
                    yield (time := candidate)

    def next_after(self, time: int) -> int | None:
        return next(self.after(time), None)

    def latest(self, first: int, until: int) -> int:
        """Return the last time up to `until`, given one such. Years may lie between the two."""

        def is_past_the_last(time: int) -> bool:
            return (self.next_after(time) or until + 1) > until

        seconds = range(first, until + 1, 1000)
        return seconds[bisect.bisect_left(seconds, True, key=is_past_the_last)]

    def count(self, first: int, last: int, most: int) -> int:
        times = itertools.takewhile(lambda time: time <= last, self.after(first - 1))
        return sum(1 for _ in itertools.islice(times, most))

    def format(self, time: int) -> str:
        return datetime.fromtimestamp(time // 1000, self.zone).isoformat()


def _fields(expression: str) -> list[str]:
    text = expression.strip().lower()
    if len(text) > _LONGEST_EXPRESSION:
        raise ValueError(f"it is longer than {_LONGEST_EXPRESSION:,} characters")
    if text.startswith("@") and text not in _MACROS:
        raise ValueError(f"the names are {', '.join(_MACROS)}")
    if text.startswith(("tz=", "cron_tz=")):
        raise ValueError("the time zone is given by itself, as with --timezone")
    text = _LONG_NAMES.sub(lambda name: name[0][:3], _MACROS.get(text, text))
    # Kubernetes takes "?" for "*". And Sunday is 0, but ends a range as 7.
    fields = re.sub(r"(?<!sun)-sun", "-7", text.replace("?", "*")).split()
    if len(fields) not in (5, 6):
        raise ValueError("it needs five fields: minute, hour, day of month, month and day of week")
    for field, (name, size) in zip(reversed(fields), _SIZES.items(), strict=False):
        steps = [int(step) for step in re.findall(r"/([0-9]{1,9})", field)]
        if 0 in steps:
            raise ValueError(f"a step of its {name} cannot be 0")
        # Cron would take it, and fire more often than was meant.
        if any(step > size for step in steps):
            raise ValueError(f"a step of its {name} cannot be above {size}, where it starts anew")
    return fields


def _cause(name: str, fields: list[str]) -> str:
    """The library names only the field."""
    written = dict(zip(_SIZES, reversed(fields), strict=False))[name]
    ranges = ", with each range going upwards" if "-" in written else ""
    return f"its {name} must be {_RANGES[name]}{ranges}"


def _zone(name: str) -> tzinfo:
    if name.upper() == "UTC":
        return UTC
    import difflib
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        known = {each.lower(): each for each in zoneinfo.available_timezones()}
    close = [each for each in known if each.endswith(f"/{name.lower()}")]
    close = close or difflib.get_close_matches(name.lower()[:80], known, n=1, cutoff=0.8)
    advice = f"did you mean {known[close[0]]!r}?" if close else "expected one like Europe/Berlin."
    if not known:
        advice = "the agent's machine has no zones, so install tzdata there."
    raise BadRequest(f"The time zone {name[:80]!r} is unknown; {advice}")
