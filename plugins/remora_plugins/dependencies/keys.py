"""The metadata keys."""

from remora.api import PolicyKey

MOST_IDS = 1000


def _ids(text: str) -> list[str]:
    ids = [id.strip() for id in text.split(",")]
    # An empty one is more likely a script's unset variable than a wish to wait for nothing.
    if not all(ids) or len(ids) > MOST_IDS:
        raise ValueError
    return ids


def _boolean(text: str) -> bool:
    return bool(("false", "true").index(text.lower()))


_LIST = f"1 to {MOST_IDS:,} job ids with commas between them"

AFTER = PolicyKey("remora/after", _ids, _LIST)
AFTER_ANY = PolicyKey("remora/after-any", _ids, _LIST)
AFTER_FILES = PolicyKey("remora/after-files", _boolean, "true or false")
