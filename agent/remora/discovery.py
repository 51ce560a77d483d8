"""Finding and importing plugins. The agent and the CLI share this."""

from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points

from remora.api import API_VERSION, PluginError

GROUP = "remora.plugins"


def find_plugins(extra: Mapping[str, str] | None = None) -> list[EntryPoint]:
    """Return plugins in load order. Ours come first, so they win any clash."""
    installed = sorted(entry_points(group=GROUP), key=lambda e: (not _is_built_in(e), e.name))
    return installed + [EntryPoint(name, target, GROUP) for name, target in (extra or {}).items()]


def import_plugin(entry: EntryPoint) -> object:
    module = entry.load()
    wanted = getattr(module, "REMORA_API", None)
    if wanted is None:
        raise PluginError(f"it does not state its API version; add REMORA_API = {API_VERSION}")
    if wanted != API_VERSION:
        raise PluginError(
            f"it is written for plugin API {wanted!r}, and this Remora has API {API_VERSION}; "
            "install matching releases"
        )
    return module


def _is_built_in(entry: EntryPoint) -> bool:
    return entry.module.startswith("remora_plugins.")
