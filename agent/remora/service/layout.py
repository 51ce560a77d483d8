"""Where a service's files are, and how its manager is called."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from remora.api import RemoraError

ACCOUNT = "remora"
PACKAGED_PROGRAM = Path("/usr/bin/remora")
PACKAGED_UNIT = Path("/lib/systemd/system/remora.service")


@dataclass(frozen=True)
class Layout:
    """The system's service, or with `per_user` that of the calling user's own systemd."""

    per_user: bool

    @property
    def directory(self) -> Path:
        return self._root / "remora"

    @property
    def config(self) -> Path:
        return self.directory / "agent.toml"

    @property
    def environment(self) -> Path:
        return self.directory / "environment"

    @property
    def token(self) -> Path:
        return self.directory / "token"

    @property
    def unit(self) -> Path:
        return self._root / "systemd" / ("user" if self.per_user else "system") / "remora.service"

    @property
    def user_drop_in(self) -> Path:
        return self.unit.with_name("remora.service.d") / "user.conf"

    @property
    def scope(self) -> list[str]:
        """The flag that systemd's tools need."""
        return ["--user"] if self.per_user else []

    def systemctl(self, *arguments: str) -> str:
        return run("systemctl", *self.scope, *arguments)

    @property
    def _root(self) -> Path:
        if not self.per_user:
            return Path("/etc")
        return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config").absolute()


def own_program() -> list[str]:
    """Return a command for this program that needs neither our PATH nor our working directory."""
    script = Path(os.path.abspath(sys.argv[0]))
    if script.name != "remora":
        return [sys.executable, "-P", "-m", "remora"]
    return [str(PACKAGED_PROGRAM if script.resolve() == PACKAGED_PROGRAM.resolve() else script)]


def run(*command: str) -> str:
    """Return what a command prints, or raise with the first line of its error output."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except OSError as error:
        raise RemoraError(f"cannot run {command[0]}: {error.strerror}.") from None
    if done.returncode:
        cause = done.stderr.strip().partition("\n")[0] or f"exit code {done.returncode}"
        raise RemoraError(f"`{' '.join(command)}` failed: {cause.rstrip('.')}.")
    return done.stdout.strip()
