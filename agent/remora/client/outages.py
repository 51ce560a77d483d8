"""Trying again while an agent restarts."""

import contextlib
import time
from collections.abc import Callable, Iterator

from remora.api import Unavailable

# Most restarts are over within this, and are not worth a word.
_QUIET_SECONDS = 2
_LONGEST_PAUSE_SECONDS = 1


class Outages:
    """Wrap each try in `riding`, and call `over` whenever the agent has answered.

    An agent that has never answered is more likely a wrong address, which is reported at once.
    """

    def __init__(
        self, patience: float, notify: Callable[[str], None], give_up: float = float("inf")
    ) -> None:
        self._patience = patience
        self._notify = notify
        self._give_up = give_up
        self._reached = False
        self._since: float | None = None
        self._announced = False

    def over(self) -> None:
        if self._announced:
            self._notify("The agent is back.")
        self._reached, self._since, self._announced = True, None, False

    @property
    def current(self) -> bool:
        """Whether the latest try went unanswered, or there has been none."""
        return self._since is not None or not self._reached

    @contextlib.contextmanager
    def riding(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            now = time.monotonic()
            self._since = self._since or now
            lasted = now - self._since
            if not self._reached or lasted >= self._patience or now >= self._give_up:
                raise
            if lasted >= _QUIET_SECONDS and not self._announced:
                self._notify(f"{error} Trying again for up to {self._patience:g} s.")
                self._announced = True
            time.sleep(min(0.05 + lasted / 4, _LONGEST_PAUSE_SECONDS))
