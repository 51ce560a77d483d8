"""The interpreter and the variables that the agent's children start with."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from remora.api import AgentSettings, ConfigError
from remora.atomic_files import write_atomically
from remora.host.config import PREFIX
from remora.host.http.token import own_token_file

_NOT_INHERITED = {
    # systemd's, for this process alone.
    *("NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", "JOURNAL_STREAM", "INVOCATION_ID"),
    *("LISTEN_FDS", "LISTEN_FDNAMES", "LISTEN_PID", "SYSTEMD_EXEC_PID", "MAINPID"),
    *("CREDENTIALS_DIRECTORY", "STATE_DIRECTORY", "MEMORY_PRESSURE_WATCH", "MEMORY_PRESSURE_WRITE"),
    # Each job has its own.
    *("RAY_ADDRESS", "RAY_JOB_CONFIG_JSON_ENV_VAR", "PWD", "OLDPWD"),
}
_RAY_PATH_VARIABLES = (
    "RAY_AUTH_TOKEN_PATH",
    *("RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT"),
)
_NAMES = ("python", "python3")
_SYSTEM_DIRECTORIES = (Path("/bin"), Path("/usr/bin"))


def find_ray_python(settings: AgentSettings) -> Path:
    """Links are not resolved, because a virtual environment's interpreter is one."""
    if settings.ray_python is None:
        return Path(shutil.which("python") or shutil.which("python3") or sys.executable).absolute()
    found = shutil.which(os.path.expanduser(settings.ray_python))
    if found is None:
        raise ConfigError(f"ray_python is {settings.ray_python!r}, which is not an executable.")
    return Path(found).absolute()


def child_environment(
    settings: AgentSettings, state_dir: Path, ray_python: Path, token: str | None
) -> dict[str, str]:
    # Our own variables go too: the store's address may hold its password.
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in _NOT_INHERITED and not name.startswith(PREFIX)
    }
    for name in filter(env.get, _RAY_PATH_VARIABLES):  # A child starts in another directory.
        env[name] = str(Path(os.path.expanduser(env[name])).absolute())
    launchers = _python_launchers(state_dir / "bin", ray_python)
    if ray_python.parent in _SYSTEM_DIRECTORIES:
        first = [launchers]
    elif all((ray_python.parent / name).resolve() == ray_python.resolve() for name in _NAMES):
        first = [ray_python.parent]
    else:
        first = [launchers, ray_python.parent]
    env["PATH"] = os.pathsep.join([*map(str, first), env.get("PATH", os.defpath)])
    if token and own_token_file(settings):
        # A copy, because systemd removes a credential during a restart, while jobs keep running.
        write_atomically(state_dir / "token", token.encode())
        env["RAY_AUTH_TOKEN_PATH"] = str(state_dir / "token")
        env.pop("RAY_AUTH_TOKEN", None)
    return env


def _python_launchers(directory: Path, ray_python: Path) -> Path:
    """Scripts and not links: through a link from elsewhere, Python misses its environment."""
    directory.mkdir(exist_ok=True)
    # dash drops variables with names such as `a.b`, and without -p, bash would read BASH_ENV.
    shell = "/bin/bash -p" if os.path.exists("/bin/bash") else "/bin/sh"
    script = f'#!{shell}\nexec {shlex.quote(str(ray_python))} "$@"\n'
    for name in _NAMES:
        write_atomically(directory / name, os.fsencode(script), mode=0o700)
    return directory
