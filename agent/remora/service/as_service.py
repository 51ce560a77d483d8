"""Running a `remora` command with the user, variables and token that the service gets."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence

from remora.api import RemoraError
from remora.service.layout import Layout, own_program

_COPIED = ("User", "Group", "SupplementaryGroups", "Environment")


def installed_service() -> Layout | None:
    """Return the service that the caller manages: root the system's, and anyone their own."""
    layouts = [Layout(per_user=False)] if os.geteuid() == 0 else []
    for layout in [*layouts, Layout(per_user=True)]:
        if layout.config.exists() and shutil.which("systemd-run"):
            return layout
    return None


def run_as_service(layout: Layout, arguments: Sequence[str]) -> int:
    """Use systemd-run, because only systemd applies drop-ins and the environment file exactly."""
    own_command = [*own_program(), *arguments, "--config", str(layout.config)]
    if layout.per_user and not _has_user_bus():
        print("With no user D-Bus, this shell's variables stand in for its own.", file=sys.stderr)
        return subprocess.run(own_command, stdin=subprocess.DEVNULL).returncode
    shown = layout.systemctl("show", f"--property={','.join(_COPIED)}", "remora.service")
    properties = [line for line in shown.splitlines() if not line.endswith("=")]
    properties += [f"EnvironmentFile=-{layout.environment}"]
    if not layout.per_user:
        if not layout.token.exists():
            raise RemoraError(
                f"the service cannot start without {layout.token}; put the cluster's token "
                "there, or run `remora service install` to have one made."
            )
        # Not StateDirectory itself, for which systemd would create it or change its owner.
        properties += ["Environment=STATE_DIRECTORY=/var/lib/remora"]
        properties += [f"LoadCredential=token:{layout.token}"]
    command = ["systemd-run", *layout.scope, "--quiet", "--pipe", "--wait", "--collect"]
    command += [f"--property={value}" for value in properties]
    return subprocess.run([*command, *own_command], stdin=subprocess.DEVNULL).returncode


def _has_user_bus() -> bool:
    """`systemd-run --pipe` needs it, though `systemctl` does not."""
    socket = os.path.join(os.environ.get("XDG_RUNTIME_DIR", "/"), "bus")
    return "DBUS_SESSION_BUS_ADDRESS" in os.environ or os.path.exists(socket)
