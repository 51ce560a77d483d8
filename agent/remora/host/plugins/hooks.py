"""A plugin's hooks and declarations, bound to its `agent` and called through its guards."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import pluggy

from remora import api
from remora.host.plugins.contracts import wrong_result
from remora.host.plugins.plugin import Plugin

T = TypeVar("T")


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

    def arguments(self, **given: Any) -> list[Any]:
        given["agent"] = self.agent
        return [given[name] for name in self.implementation.argnames]

    async def __call__(self, **arguments: Any) -> Any:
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
