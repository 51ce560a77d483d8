"""Giving memory back after a long list. glibc would keep it for good, which is half our size."""

import asyncio
import ctypes
from typing import TypeVar

from remora.api.provisional import Listing

T = TypeVar("T")

_LONG = 1000
_IN_USE_SECONDS = 5

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # musl has none, and needs none.


def trimmed_later(listing: Listing[T]) -> Listing[T]:
    if _trim and len(listing.rows) > _LONG:
        asyncio.get_running_loop().call_later(_IN_USE_SECONDS, _trim, 0)
    return listing
