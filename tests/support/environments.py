"""The environments that tests/install-released and tests/install-hyperqueue make."""

import os
from pathlib import Path


def python_of(name):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    python = cache / "remora-tests" / name / "bin" / "python"
    assert python.exists(), f"{python} is missing; run tests/install-{name}"
    return python
