"""Why the agent could not start."""

from remora.api import RemoraError


class StartupError(RemoraError):
    """Ends the agent with one line and exit code 1. Unlike bad config, a restart may cure it."""
