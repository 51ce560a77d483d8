"""Loading plugins one at a time, so that one that is broken costs only itself."""

import re
from collections.abc import Iterator
from importlib.metadata import EntryPoint
from typing import Any

import pluggy
from aiohttp import web

from remora.api import ConfigError, PluginError, Route, Settings, hookspecs, suggestion
from remora.discovery import find_plugins, import_plugin
from remora.host.config import Config
from remora.host.plugin import Plugin, describe

_DECLARATIONS = (
    "journal_migrations",
    "routes",
    "runtime_env_fields",
    "uri_schemes",
    "snapshot_sections",
)


class Registry:
    def __init__(self, config: Config, own_routes: list[Route]) -> None:
        self.plugins: dict[str, Plugin] = {}
        self._config = config
        self._manager = pluggy.PluginManager("remora")
        self._manager.add_hookspecs(hookspecs)
        self._taken = {_identity("routes", route): "the agent" for route in own_routes}
        self._call_order: dict[str, list[tuple[Plugin, pluggy.HookImpl]]] = {}
        self._origins: dict[int, tuple[str, str]] = {}
        for entry in find_plugins(config.agent.extra_plugins):
            self._add(entry)
        config.reject_unknown(self.plugins)
        for name in set(config.agent.required_plugins) - self.plugins.keys():
            raise ConfigError(
                f"required_plugins names {name!r}, which is not installed"
                + suggestion(name, self.plugins)
            )

    def implementations(self, hook: str) -> Iterator[tuple[Plugin, pluggy.HookImpl]]:
        """Yield the running plugins' implementations, in call order."""
        if hook not in self._call_order:
            rank = {name: position for position, name in enumerate(self.plugins)}
            found = getattr(self._manager.hook, hook).get_hookimpls()
            found.sort(key=lambda i: (not i.tryfirst, i.trylast, rank[i.plugin_name]))
            self._call_order[hook] = [(self.plugins[i.plugin_name], i) for i in found]
        return (pair for pair in self._call_order[hook] if pair[0].state == "running")

    def _add(self, entry: EntryPoint) -> None:
        distribution, version = self._origin(entry)
        if holder := self.plugins.get(entry.name):
            name = f"{entry.name} ({distribution or entry.value})"
            plugin = self.plugins[name] = Plugin(name, distribution, version)
            plugin.fail(f"its name is taken by a plugin of {holder.distribution}")
            return
        plugin = self.plugins[entry.name] = Plugin(entry.name, distribution, version)
        if not self._config.enabled(entry.name):
            plugin.state = "disabled"
            return
        try:
            settings_type = self._load(plugin, entry)
        except (Exception, SystemExit) as error:
            plugin.declared.clear()
            plugin.fail(f"it did not load: {describe(error)}", error)
        else:
            plugin.settings = self._config.section(plugin.name, settings_type)

    def _origin(self, entry: EntryPoint) -> tuple[str | None, str | None]:
        if entry.dist is None:
            return None, None
        # Parsing a distribution's metadata takes milliseconds, and most plugins share one.
        if id(entry.dist) not in self._origins:
            metadata = entry.dist.metadata
            self._origins[id(entry.dist)] = metadata["Name"], metadata["Version"]
        return self._origins[id(entry.dist)]

    def _load(self, plugin: Plugin, entry: EntryPoint) -> type[Settings]:
        module = import_plugin(entry)
        self._manager.register(module, plugin.name)
        hooks: dict[str, Any] = {
            caller.name: implementation
            for caller in self._manager.get_hookcallers(module) or ()
            for implementation in caller.get_hookimpls()
            if implementation.plugin is module
        }
        known = [name for name, caller in vars(self._manager.hook).items() if caller.spec]
        for name, implementation in hooks.items():
            if name not in known and not implementation.optionalhook:
                raise PluginError(f"there is no hook {name!r}{suggestion(name, known)}")
            if implementation.wrapper or implementation.hookwrapper:
                raise PluginError(f"{name} is a hook wrapper, and those are not supported")
        for name in _DECLARATIONS:
            if name in hooks:
                plugin.declared[name] = list(hooks[name].function())
        settings_type = hooks["settings_type"].function() if "settings_type" in hooks else Settings
        if not (isinstance(settings_type, type) and issubclass(settings_type, Settings)):
            raise PluginError("its settings_type is not a subclass of remora.api.Settings")
        self._claim_declarations(plugin)
        return settings_type

    def _claim_declarations(self, plugin: Plugin) -> None:
        claims: dict[str, str] = {}
        for hook in plugin.declared.keys() - {"journal_migrations"}:
            for item in plugin.declared[hook]:
                identity = _identity(hook, item)
                if holder := self._taken.get(identity) or claims.get(identity):
                    raise PluginError(f"{identity} is taken by {holder}")
                claims[identity] = f"the plugin {plugin.name!r}"
        self._taken |= claims


def _identity(hook: str, item: Any) -> str:
    """Return what two declarations have in common if they clash."""
    if not isinstance(item, Route):
        return f"{item.name!r} in {hook}"
    # A throwaway router finds a malformed route now, while it can still be blamed on its plugin.
    web.UrlDispatcher().add_route(item.method, item.path, item.handler)  # type: ignore[arg-type]
    pattern = re.sub(r"\{\w+", "{", item.path)
    return f"the route {item.method.upper()} {pattern}"
