"""Retrying while an agent restarts."""

import contextlib
import time
from collections.abc import Callable, Iterator

from remora.client.transport import Transport
from remora.model.errors import Unavailable

# Most restarts take less than this, and are not reported.
_QUIET_SECONDS = 2
_LONGEST_PAUSE_SECONDS = 1


class Retry:
    """Wrap each try in `attempt`, and call `reset` whenever the agent has answered.

    An agent that has never answered is more likely a wrong address, which is reported at once.
    """

    def __init__(
        self, transport: Transport, patience: float, notify: Callable[[str], None], give_up: float
    ) -> None:
        self._transport = transport
        self._patience = patience
        self._notify = notify
        self._give_up = give_up
        self._since: float | None = None
        self._announced = False

    def reset(self) -> None:
        if self._announced:
            self._notify("The agent is back.")
        self._since, self._announced = None, False

    @property
    def failing(self) -> bool:
        """Whether the latest try went unanswered."""
        return self._since is not None

    @contextlib.contextmanager
    def attempt(self, enabled: bool = True) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            now = time.monotonic()
            self._since = self._since or now
            lasted = now - self._since
            out_of_time = lasted >= self._patience or now >= self._give_up
            if out_of_time or not (enabled and self._transport.has_answered):
                raise
            if lasted >= _QUIET_SECONDS and not self._announced:
                self._notify(f"{error} Trying again for up to {self._patience:g} s.")
                self._announced = True
            time.sleep(min(0.05 + lasted / 4, _LONGEST_PAUSE_SECONDS))
