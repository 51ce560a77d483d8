"""The outcome of one check."""

from typing import Literal

import msgspec

from remora.api import redact_urls


class Finding(msgspec.Struct, frozen=True):
    verdict: Literal["ok", "warning", "problem", "skipped"]
    detail: str
    mend: str | None = None


def ok(detail: str) -> Finding:
    return Finding("ok", redact_urls(detail))


def skipped(reason: str) -> Finding:
    return Finding("skipped", reason)


def warning(detail: str, mend: str) -> Finding:
    """The agent works, though perhaps not as its operator means it to."""
    return Finding("warning", redact_urls(detail), mend)


def problem(cause: str | Exception, mend: str) -> Finding:
    return Finding("problem", redact_urls(str(cause)), mend)
