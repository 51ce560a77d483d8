"""Where a service's files are, and how its manager is called."""

import os
import subprocess
import sys
from pathlib import Path

from remora.api import RemoraError

ACCOUNT = "remora"
PACKAGED_PROGRAM = Path("/usr/bin/remora")
PACKAGED_UNIT = Path("/lib/systemd/system/remora.service")


class Layout:
    """The system's service, or with `per_user` that of the calling user's own systemd."""

    def __init__(self, per_user: bool) -> None:
        root = Path("/etc")
        if per_user:
            root = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config").absolute()
        self.per_user = per_user
        self.directory = root / "remora"
        self.config = self.directory / "agent.toml"
        self.environment = self.directory / "environment"
        self.token = self.directory / "token"
        self.unit = root / "systemd" / ("user" if per_user else "system") / "remora.service"
        self.user_drop_in = self.unit.with_name("remora.service.d") / "user.conf"
        self.order_drop_in = self.user_drop_in.with_name("before-ray.conf")
        self.scope = ["--user"] if per_user else []
        """The flag that systemd's tools need."""

    def systemctl(self, *arguments: str) -> str:
        return run("systemctl", *self.scope, *arguments)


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
