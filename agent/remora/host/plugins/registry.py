"""Loading plugins one at a time, so that one that is broken costs only itself."""

import dataclasses
from collections.abc import Iterator
from importlib.metadata import EntryPoint

import pluggy

from remora.api import AgentSettings, ConfigError, PluginError, Route, Section, Settings, hookspecs
from remora.api.provisional import suggestion
from remora.discovery import describe, find_plugins, gives_way, import_plugin
from remora.host.config import Config
from remora.host.plugins import contracts
from remora.host.plugins.plugin import Plugin


class Registry:
    def __init__(self, config: Config, own_routes: list[Route], *, strict: bool = True) -> None:
        """A plugin's bad setting is raised, or without `strict` only fails that plugin."""
        self.plugins: dict[str, Plugin] = {}
        self._config = config
        self._strict = strict
        self._manager = pluggy.PluginManager("remora")
        self._manager.add_hookspecs(hookspecs)
        self._taken = {contracts.identity("routes", route): "the agent" for route in own_routes}
        self._origins: dict[int, tuple[str, str]] = {}
        for entry in find_plugins(config.agent.extra_plugins):
            self._add(entry)
        self._drop_replaced_routes()
        config.reject_unknown(self.plugins)
        for name in set(config.agent.required_plugins) - self.plugins.keys():
            raise ConfigError(
                f"required_plugins names {name!r}, which is not installed"
                + suggestion(name, self.plugins)
            )

    def implementations(self, hook: str) -> Iterator[tuple[Plugin, pluggy.HookImpl]]:
        """Yield the running plugins' implementations, in call order."""
        rank = {name: position for position, name in enumerate(self.plugins)}
        found = getattr(self._manager.hook, hook).get_hookimpls()
        found.sort(key=lambda i: (not i.tryfirst, i.trylast, rank[i.plugin_name]))
        pairs = ((self.plugins[i.plugin_name], i) for i in found)
        return (pair for pair in pairs if pair[0].state == "running")

    def _add(self, entry: EntryPoint) -> None:
        distribution, version = self._origin(entry)
        holder = self._holder_of_name(entry.name)
        name = f"{entry.name} ({distribution or entry.value})" if holder else entry.name
        plugin = Plugin(name, distribution, version, module=entry.value.partition(":")[0].strip())
        self.plugins[name] = plugin
        if holder:
            plugin.fail(f"its name is taken by {holder}")
        elif not self._config.enabled(name):
            plugin.state = "disabled"
        else:
            try:
                self._load(plugin, entry)
            except BaseException as error:
                if isinstance(error, ConfigError) and self._strict:
                    raise
                plugin.declared.clear()
                plugin.fail(f"it did not load: {describe(error)}", error)

    def _holder_of_name(self, name: str) -> str | None:
        if name in AgentSettings.__struct_fields__:
            return "a setting of the agent"  # Its section would have the same key.
        holder = self.plugins.get(name)
        return f"a plugin of {holder.distribution}" if holder else None

    def _origin(self, entry: EntryPoint) -> tuple[str | None, str | None]:
        if entry.dist is None:
            return None, None
        # Parsing a distribution's metadata takes milliseconds, and most plugins share one.
        if id(entry.dist) not in self._origins:
            metadata = entry.dist.metadata
            self._origins[id(entry.dist)] = metadata["Name"], metadata["Version"]
        return self._origins[id(entry.dist)]

    def _load(self, plugin: Plugin, entry: EntryPoint) -> None:
        settings_type: object = Settings
        for hook, implementation in self._register(plugin, import_plugin(entry)):
            contracts.check_implementation(hook, implementation)
            plugin.hooks.add(hook)
            if hook in contracts.DECLARATIONS:
                items = contracts.declared_items(hook, implementation.function())
                if gives_way(entry) and hook in ("routes", "snapshot_sections"):
                    items = [dataclasses.replace(item, replaceable=True) for item in items]
                plugin.declared.setdefault(hook, []).extend(items)
            elif hook == "settings_type":
                settings_type = implementation.function()
        if not (isinstance(settings_type, type) and issubclass(settings_type, Settings)):
            raise PluginError("its settings_type is not a subclass of remora.api.Settings")
        plugin.settings = self._config.section(plugin.name, settings_type)
        self._claim_declarations(plugin)

    def _register(self, plugin: Plugin, module: object) -> list[tuple[str, pluggy.HookImpl]]:
        if earlier := self._manager.get_name(module):
            raise PluginError(f"its module is already loaded as the plugin {earlier!r}")
        try:
            self._manager.register(module, plugin.name)
        except pluggy.PluginValidationError as error:
            raise PluginError(" ".join(str(error).replace("\n", "; ").split())) from None
        return [
            (caller.name, implementation)
            for caller in dict.fromkeys(self._manager.get_hookcallers(module) or ())
            for implementation in caller.get_hookimpls()
            if implementation.plugin is module
        ]

    def _claim_declarations(self, plugin: Plugin) -> None:
        claims: dict[str, str] = {}
        for hook in contracts.EXCLUSIVE:
            for item in plugin.declared.get(hook, ()):
                identity = contracts.identity(hook, item)
                if isinstance(item, Route | Section) and item.replaceable:
                    continue
                if holder := self._taken.get(identity) or claims.get(identity):
                    raise PluginError(f"{identity} is taken by {holder}")
                claims[identity] = f"the plugin {plugin.name!r}"
        self._taken |= claims

    def _drop_replaced_routes(self) -> None:
        """A page with relative URLs needs all that is below its path, so it gives way whole."""
        tables = [plugin.declared.get("routes", []) for plugin in self.plugins.values()]
        routes = [route for table in tables for route in table]
        fixed = [route.path for route in routes if not route.replaceable]
        pages = (f"{route.path.rstrip('/')}/" for route in routes if route.mirrors)
        lost = tuple(page for page in pages if any(_contests(path, page) for path in fixed))

        def replaced(route: Route) -> bool:
            taken = contracts.identity("routes", route) in self._taken
            return taken or f"{route.path}/".startswith(lost)

        for table in tables:
            table[:] = [route for route in table if not (route.replaceable and replaced(route))]


def _contests(path: str, page: str) -> bool:
    """Whether a route is that page, or a pattern below it. A plain path below it does no harm."""
    return path.rstrip("/") == page.rstrip("/") or (path.startswith(page) and "{" in path)
