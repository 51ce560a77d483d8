"""One tree's life: start the command, copy its output, end the whole tree, record the exit."""

import contextlib
import errno
import os
import select
import signal
import time

from remora.shim import linux, procfs, record
from remora.shim.logfile import LogFile

STOP_REQUESTS = {signal.SIGTERM, signal.SIGINT}
# Python and we ignore some. Naming all also spares the C library asking about each.
_ALL_SIGNALS = [int(number) for number in signal.valid_signals()]
_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.ENFILE)
_SPAWN_AGAIN_SECONDS = 0.5
_CHUNK_BYTES = 64 * 1024
# Helpers such as `tee` outlive the shell by a moment, and should get to flush.
_LINGER_SECONDS = 0.2
_KILL_AGAIN_SECONDS = 0.05
_LONGEST_SAMPLE_SECONDS = 5.0
_NEVER = float("inf")


class Spec:
    """What the agent asks for. `remora.api.TreeSpec` describes the fields."""

    record: str
    argv: list[str]
    env: dict[str, str]
    directory: str
    log: str
    stop_signal: int
    grace_seconds: float
    deadline: float | None
    log_limit: int | None


def listen_for_signals() -> int:
    """Return a pipe that gets the number of each stop request and SIGCHLD."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, *STOP_REQUESTS):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_REQUESTS)  # The spawner blocks them.
    return reader


def supervise(spec: Spec, record_file: int, signals: int) -> None:
    # The shim may live on, so it lets go of the tree's files before it tells of the exit.
    with contextlib.ExitStack() as cleanup:
        try:
            supervisor = _Supervisor(spec, signals, cleanup)
        except (OSError, ValueError) as error:
            ending: dict[str, object] = {"cause": "not_started", "detail": str(error)[:500]}
        else:
            supervisor.run()
            ending = supervisor.ending()
    record.append(record_file, **ending)


class _Supervisor:
    def __init__(self, spec: Spec, signals: int, cleanup: contextlib.ExitStack) -> None:
        self._spec = spec
        self._log = LogFile(spec.log, spec.log_limit)
        cleanup.callback(self._log.close)
        self._cause: str | None = None
        self._exit_code: int | None = None
        self._peak_memory = 0
        self._cpu_seconds = 0.0

        self._began = time.monotonic()
        self._sample_at = self._began + 0.5
        self._kill_at = _NEVER
        self._signal_at = _NEVER
        if spec.deadline is not None:
            self._signal_at = self._began + spec.deadline - time.time()

        self._signals = signals
        self._output, child_end = os.pipe()
        cleanup.callback(os.close, self._output)
        try:
            os.set_blocking(self._output, False)
            linux.become_subreaper()
            os.chdir(spec.directory)
            cleanup.callback(os.chdir, "/")
            self._first_pid = self._spawn(child_end)
        finally:
            os.close(child_end)

    def _spawn(self, output: int) -> int:
        """Wait out a shortage of processes or memory, unless the tree is to end meanwhile."""
        while True:
            try:
                return os.posix_spawn(
                    self._spec.argv[0],
                    self._spec.argv,
                    self._spec.env,
                    file_actions=[(os.POSIX_SPAWN_DUP2, output, number) for number in (1, 2)],
                    setpgroup=0,
                    setsigmask=(),
                    setsigdef=_ALL_SIGNALS,
                )
            except OSError as error:
                if error.errno not in _SHORTAGES or time.monotonic() > self._signal_at:
                    raise
                signalled, _, _ = select.select([self._signals], [], [], _SPAWN_AGAIN_SECONDS)
                if signalled and STOP_REQUESTS.intersection(os.read(self._signals, 4096)):
                    raise

    def run(self) -> None:
        poll = select.poll()
        poll.register(self._signals, select.POLLIN)
        poll.register(self._output, select.POLLIN)
        tree_alive = True
        while tree_alive:
            wait = min(self._signal_at, self._kill_at, self._sample_at) - time.monotonic()
            for ready, _ in poll.poll(max(wait, 0) * 1000):
                if ready == self._signals:
                    received = os.read(self._signals, 4096)
                    tree_alive = self._reap()
                    if STOP_REQUESTS.intersection(received):
                        self._end_tree("stopped", after=0)
                elif not self._copy_output():
                    poll.unregister(self._output)
            self._run_timers()
        # A process outside the tree may hold the pipe, so read no more than a pipe can hold.
        for _ in range(17):
            if not self._copy_output():
                break
        self._log.write(b"")

    def _copy_output(self) -> bool:
        try:
            data = os.read(self._output, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        self._log.write(data)
        return bool(data)

    def _reap(self) -> bool:
        """Return whether any child is left. For a subreaper, that is any descendant."""
        while True:
            try:
                pid, status, used = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            self._cpu_seconds += used.ru_utime + used.ru_stime
            self._peak_memory = max(self._peak_memory, used.ru_maxrss * 1024)
            if pid == self._first_pid and self._exit_code is None:
                self._exit_code = os.waitstatus_to_exitcode(status)
                self._end_tree("exited", after=_LINGER_SECONDS)

    def _end_tree(self, cause: str, after: float) -> None:
        if self._cause is None:
            self._cause = cause
            self._signal_at = time.monotonic() + after

    def _run_timers(self) -> None:
        now = time.monotonic()
        if now >= self._signal_at:
            self._cause = self._cause or "deadline"
            self._signal_at, self._kill_at = _NEVER, now + self._spec.grace_seconds
            self._signal_tree(self._spec.stop_signal, signal.SIGCONT)
        if now >= self._kill_at:
            # Repeated, because a process can fork between being listed and being killed.
            self._kill_at = now + _KILL_AGAIN_SECONDS
            self._signal_tree(signal.SIGKILL)
        if now >= self._sample_at:
            self._sample_at = now + min(now - self._began, _LONGEST_SAMPLE_SECONDS)
            resident = sum(member.resident_bytes for member in procfs.descendants(os.getpid()))
            self._peak_memory = max(self._peak_memory, resident)

    @staticmethod
    def _signal_tree(*numbers: int) -> None:
        for member in procfs.descendants(os.getpid()):
            for number in numbers:
                procfs.send_signal(member.pid, number)

    def ending(self) -> dict[str, object]:
        usage = {"cpu_seconds": round(self._cpu_seconds, 3), "peak_memory_bytes": self._peak_memory}
        return {
            "cause": self._cause,
            "code": self._exit_code,
            "lost_log_bytes": self._log.lost_bytes,
            "usage": usage,
        }
