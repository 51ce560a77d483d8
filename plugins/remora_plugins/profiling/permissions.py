"""Why the kernel does not let py-spy trace a process, and what the operator can do about it."""

import contextlib
import os
import re
import shlex
from pathlib import Path


def permission_advice(program: str, pid: int, proc: Path = Path("/proc")) -> str:
    status, own = _read(proc / str(pid) / "status"), _read(proc / "self/status")
    scope = _read(proc / "sys/kernel/yama/ptrace_scope").strip()
    grant = (
        f"run `sudo setcap cap_sys_ptrace+ep {shlex.quote(os.path.realpath(program))}`, which "
        "lets whoever may run that file read any process"
    )
    if (tracer := _field(status, "TracerPid")) not in ("", "0"):
        return f"the process {tracer} traces it already; leave out `native`, or wait for that."
    if scope == "3":
        return "kernel.yama.ptrace_scope is 3, which forbids all tracing until the next boot."
    user, own_user = _field(status, "Uid"), _field(own, "Uid")
    if own_user == "0":
        return "the agent lacks CAP_SYS_PTRACE; give its container or its unit that capability."
    if _field(own, "NoNewPrivs") == "1":
        grant = f"turn off NoNewPrivileges for the agent's unit or container, and {grant}"
    if user not in ("", own_user):
        return (
            f"it runs as the user {user}, and the agent as {own_user}. Run both as one user "
            f"(User= in `systemctl edit remora`), or {grant}."
        )
    if scope in ("1", "2"):
        lower = "Run `sudo sysctl kernel.yama.ptrace_scope=0`"
        return f"kernel.yama.ptrace_scope is {scope}. {lower}, or {grant}."
    return f"it is not dumpable, or a security module forbids it. To get past the first, {grant}."


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace")
    return ""


def _field(status: str, name: str) -> str:
    found = re.search(rf"^{name}:\s+(\d+)", status, re.M)
    return found[1] if found else ""
