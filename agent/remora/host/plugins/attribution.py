"""Telling from a stack whose code is running."""

from collections.abc import Collection, Iterable
from types import FrameType

from remora.host.plugins.plugin import Plugin


class Attribution:
    def __init__(self, plugins: Collection[Plugin]) -> None:
        self._plugins = [plugin for plugin in plugins if plugin.state != "disabled"]
        self._by_module: dict[str, Plugin | None] = {}

    def first_in(self, frames: Iterable[tuple[FrameType, int]]) -> Plugin | None:
        """Return the plugin of the first frame that belongs to one."""
        modules = (str(frame.f_globals.get("__name__")) for frame, _ in frames)
        return next(filter(None, map(self._of_module, modules)), None)

    def _of_module(self, module: str) -> Plugin | None:
        """A module belongs to the plugin that is nearest to it, by package."""
        if module not in self._by_module:
            shared = {plugin: _shared_depth(module, plugin.module) for plugin in self._plugins}
            nearest = max(shared, key=shared.__getitem__) if any(shared.values()) else None
            self._by_module[module] = nearest
        return self._by_module[module]


def _shared_depth(module: str, other: str) -> int:
    parts, others = module.split("."), other.split(".")
    return sum(parts[:depth] == others[:depth] for depth in range(1, len(parts) + 1))
