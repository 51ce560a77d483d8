"""Extending runtime environments: fields, URI schemes, and the packages that they bring."""

from typing import Protocol


class Packages(Protocol):
    """Keeps the packages of runtime environments."""
