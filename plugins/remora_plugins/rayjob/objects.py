"""What all Kubernetes objects have: a kind and metadata."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from remora.api import BadRequest
from remora_plugins.rayjob.spec import Camel


class Metadata(Camel, frozen=True):
    name: str | None = None
    generate_name: str | None = None
    labels: dict[str, str] | None = None
    namespace: str | None = None
    annotations: dict[str, Any] | None = None


def objects(documents: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """Yield each Kubernetes object, those in a list that `kubectl get` printed too."""
    for document in documents:
        if not (isinstance(document, dict) and isinstance(document.get("kind"), str)):
            raise BadRequest("The manifest has a document with no 'kind', such as kind: RayJob.")
        if document["kind"].endswith("List") and isinstance(document.get("items"), list):
            yield from objects(document["items"])
        else:
            yield document


def is_only_named(document: Mapping[str, Any]) -> bool:
    """Earlier clients send no more of an object that their release ignores."""
    return document.keys() <= {"kind", "metadata"}


def name_of(document: Mapping[str, Any]) -> object:
    metadata = document.get("metadata")
    return metadata.get("name") if isinstance(metadata, dict) else None


def title_of(document: Mapping[str, Any]) -> str:
    name = name_of(document)
    return str(document["kind"])[:80] + (f" {str(name)[:80]!r}" if name else "")


def without_nulls(value: Any) -> Any:
    """To Kubernetes, a field that is null is one that is left out."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [*map(without_nulls, value)] if isinstance(value, list) else value


def from_base64(text: str) -> bytes:
    """It may be wrapped over several lines. Raises `ValueError`."""
    return base64.b64decode("".join(text.split()), validate=True)
