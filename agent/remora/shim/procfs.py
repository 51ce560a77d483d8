"""Reading processes from /proc."""

import os

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


class Process:
    """One reading of /proc/PID/stat."""

    def __init__(self, pid: int, stat: bytes) -> None:
        # The command's name comes first, in brackets, and may itself hold brackets and spaces.
        fields = stat.rpartition(b")")[2].split()
        self.pid = pid
        self.dead = fields[0] in (b"Z", b"X")
        self.parent = int(fields[1])
        self.session = int(fields[3])
        self.own_cpu_seconds = (int(fields[11]) + int(fields[12])) / _TICKS_PER_SECOND
        self.reaped_cpu_seconds = (int(fields[13]) + int(fields[14])) / _TICKS_PER_SECOND
        self.start_ticks = int(fields[19])
        self.resident_bytes = int(fields[21]) * _PAGE_BYTES


def read_file(path: str) -> bytes:
    """Read a small file, in half the system calls that `open` makes."""
    file = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(file, 4096), b""))
    finally:
        os.close(file)


def read(path: str) -> bytes:
    """Return a file of /proc, or nothing if its process is gone or is not ours to read."""
    try:
        return read_file(path)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def boot_id() -> str:
    return read("/proc/sys/kernel/random/boot_id").decode().strip()


def process(pid: int) -> Process | None:
    stat = read(f"/proc/{pid}/stat")
    return Process(pid, stat) if stat else None


def all_processes() -> list[Process]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [found for found in map(process, pids) if found]


def descendants(root: int) -> list[Process]:
    """Return every process below `root`, parents first."""
    everyone = None if _KERNEL_LISTS_CHILDREN else all_processes()
    found: list[Process] = []
    parents = [root]
    while parents:
        parent = parents.pop()
        if everyone is None:
            children = _children(parent)
        else:
            children = [other for other in everyone if other.parent == parent]
        found += children
        parents += [child.pid for child in children]
    return found


def _children(parent: int) -> list[Process]:
    try:
        threads = os.listdir(f"/proc/{parent}/task")
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []
    listed = b" ".join(read(f"/proc/{parent}/task/{thread}/children") for thread in threads)
    return [child for child in map(process, map(int, listed.split())) if child]


def send_signal(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        pass
