"""The last release, which tests/install-released puts into an environment of its own."""

import os
from pathlib import Path


def released_python():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    python = cache / "remora-tests" / "released" / "bin" / "python"
    assert python.exists(), f"{python} is missing; run tests/install-released"
    return python
