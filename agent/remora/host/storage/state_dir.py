"""The state directory: private to its user, and used by one agent at a time."""

import fcntl
import os
import uuid
from pathlib import Path

from remora.api import AgentSettings
from remora.atomic_files import write_atomically
from remora.host.errors import StartupError


def state_dir_path(settings: AgentSettings) -> Path:
    if chosen := settings.state_dir or os.environ.get("STATE_DIRECTORY", "").partition(":")[0]:
        return Path(os.path.expanduser(chosen)).absolute()
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "remora").expanduser()


def volumes_in(path: Path) -> list[Path]:
    """Return the directories on which an operator may have mounted disks of their own."""
    return [path / name for name in ("logs", "cache", "work") if (path / name).exists()]


def holds_other_data(path: Path) -> bool:
    """Whether it is new to us, and has a token or a directory in use that we would write over."""
    names = _contents(path)
    visible = (path / name for name in names if not name.startswith("."))
    readable = (child for child in visible if child.is_dir() and os.access(child, os.R_OK))
    return not names & {"lock", "agent-id"} and ("token" in names or any(map(_contents, readable)))


def unwritable_volume(path: Path) -> Path | None:
    """A disk that has just been formatted belongs to root."""
    return next((v for v in volumes_in(path) if not os.access(v, os.W_OK | os.X_OK)), None)


def _contents(directory: Path) -> set[str]:
    return set(os.listdir(directory)) - {"lost+found"}


class StateDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._id_file = path / "agent-id"
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._make_private()
            self._lock = os.open(path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
            self._take_lock()
        except OSError as error:
            raise StartupError(
                f"cannot use the state directory {path}: {error.strerror}."
            ) from None

    @property
    def used_before(self) -> bool:
        return self._id_file.exists()

    def agent_id(self) -> str:
        if not self.used_before:
            write_atomically(self._id_file, f"{uuid.uuid4()}\n".encode())
        return self._id_file.read_text().strip()

    def close(self) -> None:
        os.close(self._lock)

    def _make_private(self) -> None:
        found = self.path.stat()
        if found.st_uid != os.geteuid():
            raise StartupError(
                f"the state directory {self.path} belongs to another user; "
                "run as that user, or choose another with --state-dir."
            )
        if found.st_mode & 0o1000:
            raise StartupError(
                f"{self.path} is shared with other users; give --state-dir a directory inside it."
            )
        if holds_other_data(self.path):
            raise StartupError(
                f"{self.path} holds other data, which the agent might overwrite; "
                "give --state-dir a new or empty directory."
            )
        if volume := unwritable_volume(self.path):
            raise StartupError(f"this user cannot write to {volume}; give it to them with chown.")
        if found.st_mode & 0o077:
            self.path.chmod(0o700)

    def _take_lock(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(self._lock, 16).decode(errors="replace").strip()
            raise StartupError(
                f"the state directory {self.path} is locked by another agent (process {holder}); "
                "stop that one, or choose another with --state-dir."
            ) from None
        os.pwrite(self._lock, f"{os.getpid():<15}\n".encode(), 0)
