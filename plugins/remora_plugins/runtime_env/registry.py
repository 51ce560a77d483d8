"""The fields and URI schemes that plugins have declared, and calling their callbacks."""

import functools
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from remora.api import Agent, BadRequest, Hold, Job, convert, redact_urls, time_limit
from remora.api.provisional import Contribution, suggestion

T = TypeVar("T")

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://.", re.DOTALL)


def redacted(uri: str) -> str:
    return redact_urls(uri.replace(" ", "%20") if "?" in uri else uri)[:300]


async def call_untimed(
    declared: Contribution,
    callback: Callable[..., Awaitable[T]],
    *arguments: Any,
    returns: Any = Any,
) -> T:
    """Call without a hook's time limit, for work that the setup timeout bounds."""

    @time_limit(None)
    @functools.wraps(callback)
    async def untimed(*arguments: Any) -> T:
        return await callback(*arguments)

    return await declared.call(untimed, *arguments, returns=returns)


async def call_accept(declared: Contribution, value: object, job: Job) -> Sequence[Hold]:
    """Call a field's or a scheme's `accept`, and return its holds."""
    return await declared.call(declared.item.accept, value, job, returns=list[Hold] | None) or ()


class Registry:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    @functools.cached_property
    def _fields(self) -> dict[str, Contribution]:
        return {found.item.name: found for found in self._agent.contributions("runtime_env_fields")}

    @functools.cached_property
    def _schemes(self) -> dict[str, Contribution]:
        return {found.item.name: found for found in self._agent.contributions("uri_schemes")}

    def fields(self, runtime_env: Mapping[str, Any]) -> list[tuple[Contribution, Any]]:
        """Return each field with its typed value, in the order of setting up."""
        given = {name: value for name, value in runtime_env.items() if value is not None}
        for name in given:
            if name not in self._fields:
                public = [known for known in self._fields if not known.startswith("_")]
                raise BadRequest(
                    f"The runtime_env has the field {name[:80]!r}, which no plugin sets up"
                    + suggestion(name[:80], public)
                )
        ordered = sorted((self._fields[name] for name in given), key=lambda found: found.item.order)
        return [(found, _typed(found, given[found.item.name])) for found in ordered]

    def scheme(self, uri: str, field: str = "package") -> Contribution:
        subject = f"The runtime_env's {field} {redacted(uri)!r}"
        match = _SCHEME.match(uri)
        if not match or not uri.isprintable():
            raise BadRequest(
                f"{subject} is not a URI; upload it, or name a directory that is on every node "
                "as local:///path."
            )
        name = match[1].lower()
        if name not in self._schemes:
            raise BadRequest(f"{subject} has an unknown scheme" + suggestion(name, self._schemes))
        return self._schemes[name]


def _typed(found: Contribution, value: object) -> Any:
    name = found.item.name
    wrapped: Any = convert({name: value}, _wrapper_struct(name, found.item.type), "The runtime_env")
    return wrapped.value


@functools.cache
def _wrapper_struct(name: str, type: Any) -> Any:
    """A struct with this one field, so that an error gives the whole path to what is wrong."""
    return msgspec.defstruct("Field", [("value", type)], rename={"value": name})
