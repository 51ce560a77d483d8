"""The snapshot's JSON Schema, generated from the types of its sections."""

from typing import Any

import msgspec

from remora.api import Snapshot
from remora_plugins.snapshot.registry import PLUGINS, Registry


def json_schema(registry: Registry) -> dict[str, Any]:
    types = {path: _describable(reader.section.type) for path, reader in registry.by_path.items()}
    (root, *schemas), definitions = msgspec.json.schema_components([Snapshot, *types.values()])
    snapshot = definitions.pop(root["$ref"].rpartition("/")[2])
    others = snapshot["properties"]["plugins"].setdefault("properties", {})
    for path, schema in zip(types, schemas, strict=True):
        within = others if path.startswith(PLUGINS) else snapshot["properties"]
        within[path.removeprefix(PLUGINS)] = {"anyOf": [schema, {"type": "null"}]}
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **snapshot, "$defs": definitions}


def _describable(type: Any) -> Any:
    """A type that has no JSON Schema becomes `Any`, so that it does not fail the whole schema."""
    try:
        msgspec.json.schema(type)
    except (TypeError, NameError):
        return Any
    return type
