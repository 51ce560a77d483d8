"""Reading the cluster once a second, for only as long as jobs wait that could go to any node."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence

from remora.api import Agent, Node, RemoraError
from remora_plugins.resources.exchange import Exchange

_INTERVAL_SECONDS = 1.0


class Survey:
    """While it is `needed` by this agent's jobs, it calls `read(True)`, which returns the peers.

    While only other agents' jobs wait, `read(False)` is called instead, which must cost the store
    next to nothing: one job would otherwise have every agent of a large cluster poll it.
    """

    def __init__(
        self,
        agent: Agent,
        exchange: Exchange,
        read: Callable[[bool], Awaitable[Sequence[Node]]],
        needed: Callable[[], bool],
        wake: Callable[[], None],
    ) -> None:
        self._agent = agent
        self._exchange = exchange
        self._read = read
        self._needed = needed
        self._wake = wake
        self._task: asyncio.Task[None] | None = None
        self._overdue = asyncio.Event()
        self.current = False
        """Whether the whole cluster has lately been read, or tried."""
        self.outage: str | None = None

    def run_if_needed(self, *, others_wait: bool) -> None:
        if self._task is None and (self._needed() or others_wait):
            self._task = self._agent.spawn(self._run())
        if self._needed() and not self.current:
            self._overdue.set()

    async def _run(self) -> None:
        try:
            while self._needed() or self.current or self._exchange.lines():
                await self._take(whole=self._needed())
                self._overdue.clear()
                self._wake()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_INTERVAL_SECONDS):
                        await self._overdue.wait()
        except Exception:
            self.outage = "The agent met an error of its own; see its log."
            # Nothing else might happen that would start it again.
            asyncio.get_running_loop().call_later(_INTERVAL_SECONDS, self._wake)
            raise
        finally:
            self._task, self.current = None, False

    async def _take(self, *, whole: bool) -> None:
        if not whole:
            self.current = False
            await self._exchange.ask([])
        try:
            peers = await self._read(whole)
        except RemoraError as error:
            self.outage = str(error)
        else:
            self.outage = None
            await self._exchange.ask(peers)
        self.current = whole
