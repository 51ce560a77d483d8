"""Keeping a plugin's context open, from start-up to shutdown."""

import asyncio
from contextlib import AbstractAsyncContextManager
from typing import Any

from remora.discovery import describe
from remora.host.plugins.plugin import Plugin


class Lifetime:
    """One task both enters and leaves the context, as task groups and cancel scopes require."""

    def __init__(
        self, plugin: Plugin, hook: str, context: AbstractAsyncContextManager[Any]
    ) -> None:
        self.plugin = plugin
        self._hook = hook
        self._context = context
        self._settled = asyncio.Event()
        self._leaving = asyncio.Event()
        self._holder: asyncio.Task[None] | None = None
        self._value: Any = None
        self._error: BaseException | None = None

    async def enter(self, limit: float | None) -> Any:
        """Return the context's value, with the guards of a hook."""
        return await self.plugin.call(self._hook, self._set_up, limit=limit)

    async def leave(self, limit: float) -> None:
        """Tear down what was set up. This never raises, and is safe to repeat."""
        if self._leaving.is_set() or self._holder is None:
            return
        self._leaving.set()
        await asyncio.wait([self._holder], timeout=limit)
        if self._holder.cancel():
            self.plugin.report(f"its teardown did not finish within {limit:g} s")

    async def _set_up(self) -> Any:
        self._holder = asyncio.create_task(self._hold())
        try:
            await self._settled.wait()
        except asyncio.CancelledError:
            self._leaving.set()
            self._holder.cancel()
            await asyncio.wait([self._holder])
            raise
        if self._error is not None:
            raise self._error
        return self._value

    async def _hold(self) -> None:
        try:
            async with self._context as self._value:
                self._settled.set()
                await self._leaving.wait()
        except BaseException as error:
            if not self._settled.is_set():
                self._error = error
                self._settled.set()
            elif not self._leaving.is_set():
                self.plugin.fail(f"its {self._hook} ended early: {describe(error)}", error)
            elif not isinstance(error, asyncio.CancelledError | GeneratorExit):
                self.plugin.report(f"its teardown failed: {describe(error)}", error)
