"""The cluster store: small records, and packages that live as long as someone leases them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol


class Blobs(Protocol):
    """Large values, moved between files and the store without passing through our memory."""

    async def put(self, name: str, source: Path, ttl: float) -> None:
        """Store the file's content, whole or not at all, with a lease of `ttl` seconds."""

    async def fetch(self, name: str, target: Path) -> bool:
        """Write the blob to `target`. Return False if there is no such blob."""

    async def lease(self, name: str, ttl: float) -> bool:
        """Keep the blob for at least `ttl` more seconds. Return False if there is no such blob.

        A lease never shortens another. The blob is deleted when its last lease ends.
        """

    async def names(self) -> list[str]: ...


class Store(Protocol):
    """Every method raises `Unavailable` when the store cannot be reached."""

    @property
    def kind(self) -> str:
        """A short name, such as "gcs"."""

    @property
    def shared(self) -> bool:
        """Whether other agents can use the same store."""

    @property
    def blobs(self) -> Blobs: ...

    async def ping(self) -> None:
        """Return if the store works. Raise `StoreRefused` if it rejects our credentials."""

    async def get(self, key: str) -> bytes | None: ...

    async def get_many(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Return the values of those keys that exist."""

    async def put(self, key: str, value: bytes, *, overwrite: bool = True) -> bool:
        """Return whether the key was new. Without `overwrite`, an existing value stays."""

    async def delete(self, key: str) -> None: ...

    async def keys(self, prefix: str) -> list[str]: ...
