"""Reading YAML or JSON into plain data, as Kubernetes would see it."""

import contextlib
import json
import math
from typing import Any

import msgspec
import yaml

from remora.api import BadRequest

_TEXT = "tag:yaml.org,2002:str"
_KEYS_OF_A_VARIABLE = {"name", "value", "valueFrom"}
_MAX_DEPTH = 30
_MAX_EXPANDED_SIZE = 2 * 1024 * 1024


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML keeps the last of two keys, so a forgotten "---" would lose a document."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f"the key {key.value[:80]!r} appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = _TEXT  # Or a variable named ON would be "True".
        if "value" in seen and seen <= _KEYS_OF_A_VARIABLE:
            node.value = [(key, _as_written(value)) for key, value in node.value]
        return node


def _as_written(node: yaml.Node) -> yaml.Node:
    """Without quotes, 3.10 would become "3.1", and 022 "18". An alias keeps the number."""
    converted = node.tag.rpartition(":")[2] in ("int", "float", "bool", "value")
    return yaml.ScalarNode(_TEXT, node.value) if converted else node


# JSON has no dates, so one stays the text that it was written as.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_documents(source: bytes | str, subject: str) -> list[Any]:
    """Return the documents that are not empty."""
    try:
        # PowerShell's `kubectl get -o yaml > job.yaml` writes UTF-16.
        text = source if isinstance(source, str) else source.decode(json.detect_encoding(source))
        return [found for found in map(_AliasExpander().expand, _parse(text)) if found is not None]
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a secret.
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise BadRequest(f"{subject} is not YAML{line}: {cause}.") from None
    except UnicodeError:
        raise BadRequest(f"{subject} is not UTF-8 text.") from None
    except (RecursionError, OverflowError):
        raise BadRequest(f"{subject} is nested too deeply, or too large.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError):
        # PyYAML lets the last three through for a value that does not fit its tag.
        raise BadRequest(f"{subject} holds a character or a value that JSON cannot.") from None


def _parse(text: str) -> list[Any]:
    # First, because JSON that is indented with tabs is not YAML.
    with contextlib.suppress(msgspec.DecodeError):
        return [msgspec.json.decode(text)]
    return list(yaml.load_all(text, _Loader))


class _AliasExpander:
    """Copies what aliases share, within a budget: a few lines of them can stand for gigabytes."""

    def __init__(self) -> None:
        self._room = _MAX_EXPANDED_SIZE

    def expand(self, value: Any, depth: int = 0) -> Any:
        self._room -= 8 + (len(value.encode()) if isinstance(value, str) else 0)
        if self._room < 0 or depth > _MAX_DEPTH:
            raise OverflowError
        if isinstance(value, dict):
            return {self.expand(str(k)): self.expand(v, depth + 1) for k, v in value.items()}
        if isinstance(value, list):
            return [self.expand(item, depth + 1) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError
        if not isinstance(value, str | int | float | None):
            raise ValueError
        return value
