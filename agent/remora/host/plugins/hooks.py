"""A plugin's hooks and declarations, bound to its `agent` and called through its guards."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import pluggy

from remora import api
from remora.api.provisional import Exhausted
from remora.host.plugins.contracts import wrong_result
from remora.host.plugins.plugin import Plugin

T = TypeVar("T")

_REPEATABLE = ("before_queue", "prepare_job", "after_attempt", "job_changed")
_HOOK_LIMITS_FOR_MEMORY = 3
_PAUSE_SECONDS = 0.5


@dataclass(frozen=True)
class BoundHook:
    owner: Plugin
    agent: api.Agent
    hook: str
    implementation: pluggy.HookImpl

    @property
    def plugin(self) -> str:
        return self.owner.name

    def report(self, problem: str) -> None:
        self.owner.report(problem)

    def is_for(self, job: api.Job) -> bool:
        keys = getattr(self.implementation.function, "remora_only_for", None)
        return keys is None or not keys.isdisjoint(job.metadata or ())

    def arguments(self, **given: Any) -> list[Any]:
        given["agent"] = self.agent
        return [given[name] for name in self.implementation.argnames]

    async def __call__(self, **arguments: Any) -> Any:
        if self.hook not in _REPEATABLE:
            return await self._call(arguments)
        # A lack of memory may pass, or the hook may just ask for too much, so this is bounded.
        seconds = _HOOK_LIMITS_FOR_MEMORY * self.agent.config.hook_timeout
        give_up = time.monotonic() + seconds
        while True:
            try:
                return await self._call(arguments)
            except Exhausted as error:
                if error.resource != "memory":
                    raise
            if time.monotonic() > give_up:
                raise self.owner.blame(f"{self.hook} kept running out of memory for {seconds:g} s")
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _call(self, arguments: dict[str, Any]) -> Any:
        result = await self.owner.call(
            self.hook,
            self.implementation.function,
            *self.arguments(**arguments),
            limit=None if self.hook == "before_queue" else self.agent.config.hook_timeout,
        )
        if problem := wrong_result(self.hook, result):
            raise self.owner.blame(problem)
        return result


@dataclass(frozen=True)
class Declared:
    owner: Plugin
    agent: api.Agent
    item: Any

    @property
    def plugin(self) -> str:
        return self.owner.name

    async def call(
        self, callback: Callable[..., Awaitable[T] | T], *arguments: Any, returns: Any = Any
    ) -> T:
        what = getattr(callback, "__name__", "a callback")
        limit = self.agent.config.hook_timeout
        result = await self.owner.call(what, callback, self.agent, *arguments, limit=limit)
        try:
            return cast(T, api.convert(result, returns, f"the result of {what}"))
        except api.BadRequest as error:
            raise self.owner.blame(str(error)) from None
