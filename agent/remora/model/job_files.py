"""What a job's directory holds."""

from typing import Literal
from urllib.parse import unquote

import msgspec

from remora.model.marks import provisional


class JobFile(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A file, a link, a mount point or an empty directory."""

    path: str
    """From the job's directory."""
    type: Literal["file", "link", "mount", "directory"]
    size_bytes: int | None = None
    modified_time: int | None = None
    executable: bool = False
    target: str | None = None
    """Where a link leads, from its own directory. Null if that is outside the job's."""
    encoded_path: str | None = None
    """The path with percent escapes, if it is not UTF-8 and so `path` cannot spell it."""

    @property
    @provisional
    def exact_path(self) -> str:
        """The path as the file system has it, UTF-8 or not."""
        return unquote(self.encoded_path or "", errors="surrogateescape") or self.path


class JobFiles(msgspec.Struct, frozen=True):
    files: list[JobFile]
