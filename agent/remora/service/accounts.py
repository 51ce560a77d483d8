"""The users that the system's service runs as."""

import grp
import os
import pwd
import subprocess
from collections.abc import Sequence

from remora.api import RemoraError
from remora.service.layout import ACCOUNT, run

# Not the state directory, because jobs write what they like to their user's home.
_HOME = "/var/lib/remora-home"


def create_account() -> bool:
    """Return whether it was missing."""
    if _exists(ACCOUNT):
        return False
    run("groupadd", "--system", "--force", ACCOUNT)
    home = ["--create-home", "--home-dir", _HOME, "--skel", os.devnull]
    run("useradd", "--system", "--gid", ACCOUNT, *home, "--shell", "/usr/sbin/nologin", ACCOUNT)
    return True


def require_user(name: str) -> None:
    if not _exists(name):
        raise RemoraError(f"--run-as names {name!r}, and there is no such user.")


def group_id() -> int:
    try:
        return grp.getgrnam(ACCOUNT).gr_gid
    except KeyError:
        raise RemoraError(f"there is no group {ACCOUNT}; run `groupadd -r {ACCOUNT}`.") from None


def output_as(user: str, command: Sequence[str]) -> str | None:
    """Run a command with no more rights than the service has. Return None if it fails."""
    account = pwd.getpwnam(user)
    try:
        return subprocess.run(
            command,
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=[*os.getgrouplist(user, account.pw_gid), group_id()],
            env={"PATH": os.defpath, "HOME": account.pw_dir},
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8-sig",
            errors="replace",
            check=True,
        ).stdout
    except (OSError, subprocess.CalledProcessError):
        return None


def _exists(name: str) -> bool:
    try:
        return bool(pwd.getpwnam(name))
    except KeyError:
        return False
