import os
import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def tracing():
    """Skips a test unless a process may trace one that is not below it, as py-spy does."""
    probe = [sys.executable, "-c", f"open('/proc/{os.getpid()}/mem')"]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("tracing needs kernel.yama.ptrace_scope=0 or CAP_SYS_PTRACE")
