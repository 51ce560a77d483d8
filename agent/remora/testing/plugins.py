"""Making a plugin that is not installed look installed, to one agent and its CLI."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path

from remora.discovery import GROUP, find_plugins


def expose(plugins: Mapping[str, str | Path], directory: Path) -> list[Path]:
    """Write entry points for `plugins` in `directory`, and return what PYTHONPATH must have."""
    installed = {(entry.name, entry.value) for entry in find_plugins()}
    roots, lines = [directory], [f"[{GROUP}]"]
    for name, target in plugins.items():
        if (name, target) not in installed:
            module, root = _locate(target)
            roots.append(root)
            lines.append(f"{name} = {module}")
    info = directory / "plugins_under_test-0.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugins-under-test\nVersion: 0\n")
    (info / "entry_points.txt").write_text("\n".join(lines))
    return roots


def _locate(target: str | Path) -> tuple[str, Path]:
    """Return a module's name and the directory that it is imported from, without importing it."""
    if isinstance(target, Path):
        return target.stem, target.resolve(strict=True).parent
    package = target.partition(":")[0].partition(".")[0]
    spec = importlib.util.find_spec(package)
    if spec is None:
        raise ModuleNotFoundError(
            f"the test cannot import {package!r}; install it, or give the plugin as a Path"
        )
    places = spec.submodule_search_locations or [str(spec.origin)]
    return target, Path(next(iter(places))).parent
