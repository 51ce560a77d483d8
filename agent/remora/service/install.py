"""Putting the service's files in place and starting it. Doing it again keeps what is there."""

import os
import secrets
import shlex
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from remora.api import RemoraError
from remora.atomic_files import has_content, write_atomically
from remora.service import accounts, config_file, unit
from remora.service.layout import ACCOUNT, PACKAGED_UNIT, Layout, own_program
from remora.tokens import checked_token, default_token_path, find_token, read_token


class Installer:
    def __init__(self, layout: Layout, echo: Callable[[str], None]) -> None:
        self._layout = layout
        self._echo = echo

    def write_files(
        self, settings: Mapping[str, str | int], run_as: str | None, ray_unit: str | None
    ) -> None:
        """All checks run before the first file is written."""
        layout, settings = self._layout, dict(settings)
        if layout.per_user:
            token = self._user_token(settings)
            if token:
                settings["token_file"] = str(layout.token)
            # The service will not have this shell's PATH, where `remora agent` would look.
            if not layout.config.exists() and (python := shutil.which("python")):
                settings.setdefault("ray_python", os.path.abspath(python))
        else:
            self._prepare_user(run_as)
            token = self._system_token(settings, run_as)

        if settings or not layout.config.exists():
            self._write(layout.config, config_file.with_settings(layout.config, settings))
        if token:
            self._write_token(token)
        if run_as:
            self._write(layout.user_drop_in, unit.user_drop_in(run_as), secret=False)
        if ray_unit:
            self._write(layout.order_drop_in, unit.order_drop_in(ray_unit), secret=False)
        text = unit.render(layout, own_program())
        # A copy in /etc would hide the units that later releases of the package bring.
        if not has_content(PACKAGED_UNIT, text.encode()):
            self._write(layout.unit, text, secret=False)
        elif layout.unit.exists():
            self._echo(f"{layout.unit} hides the package's unit, and is left as it is.")

    def start(self) -> None:
        layout = self._layout
        layout.systemctl("daemon-reload")
        layout.systemctl("enable", "remora.service")
        try:
            layout.systemctl("restart", "remora.service")
        except RemoraError:
            journal = shlex.join(["journalctl", *layout.scope, "-u", "remora"])
            raise RemoraError(
                f"the service is installed but did not start; `remora doctor` and `{journal}` "
                "say why."
            ) from None
        status = layout.systemctl("show", "--property=StatusText", "--value", "remora.service")
        self._echo(f"The service is running. {status}")

    def _prepare_user(self, run_as: str | None) -> None:
        if os.geteuid() != 0:
            raise RemoraError("a system service needs root; use sudo, or --user for your own.")
        if run_as:
            accounts.require_user(run_as)
        if accounts.create_account():
            self._echo(f"Created the user {ACCOUNT}.")
        # After an earlier `--run-as` or `systemctl edit`, the operator has chosen the user.
        drop_ins = {*self._layout.user_drop_in.parent.glob("*")} - {self._layout.order_drop_in}
        user = run_as or (None if drop_ins else ACCOUNT)
        program = own_program()
        if user and accounts.output_as(user, [*program, "--version"]) is None:
            raise RemoraError(
                f"the user {user} cannot run {program[0]}; install Remora and its Python where "
                "every user can read them, such as in /opt, or use --user."
            )

    def _system_token(self, settings: Mapping[str, object], run_as: str | None) -> str | None:
        """Return the token to write. An existing one is replaced only by one given explicitly."""
        if os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH"):
            return find_token()
        if run_as:
            path = os.path.expanduser(f"~{run_as}/.ray/auth_token")
            if text := accounts.output_as(run_as, ["cat", path]):
                return checked_token(text.strip(), f"the token file {path}")
        if self._layout.token.exists():
            if "gcs_address" in settings:
                self._echo(f"Keeping {self._layout.token}; it must be the same on all nodes.")
            return None
        token = find_token()
        if not token:
            _refuse_to_join_without_token(settings, self._layout.token)
        return token or secrets.token_hex(32)

    def _user_token(self, settings: Mapping[str, object]) -> str | None:
        """Return this shell's token, if the service would not find it where Ray keeps it."""
        token, usual = find_token(), default_token_path()
        if not token and not self._layout.token.exists():
            _refuse_to_join_without_token(settings, usual)
        return None if usual.exists() and read_token(usual) == token else token

    def _write_token(self, token: str) -> None:
        path = self._layout.token
        if path.exists() and (previous := path.read_text("utf-8-sig", "replace")).strip() != token:
            self._write(path.with_name("token.previous"), previous)
        self._write(path, f"{token}\n")

    def _write(self, path: Path, text: str, *, secret: bool = True) -> None:
        if has_content(path, text.encode()):
            return
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
            path.parent.chmod(0o755)
        if secret and not self._layout.per_user:
            write_atomically(path, text.encode(), 0o640, group=accounts.group_id())
        else:
            write_atomically(path, text.encode(), 0o600 if secret else 0o644)
        self._echo(f"Wrote {path}.")


def _refuse_to_join_without_token(settings: Mapping[str, object], path: Path) -> None:
    if "gcs_address" in settings and settings.get("auth", True):
        raise RemoraError(
            "no token was found, and all nodes of a cluster need the same one: copy the "
            f"cluster's to {path} or set RAY_AUTH_TOKEN; for a cluster with none, use --no-auth."
        )
