"""Marking the members of a lasting type that any release may change or remove."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import msgspec

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

Provisional = Annotated[T, msgspec.Meta(description="Provisional: any release may change it.")]


def provisional(method: F) -> F:
    vars(method)["remora_provisional"] = True
    return method
