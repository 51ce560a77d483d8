"""The ConfigMaps and Secrets that come with a manifest's RayJobs."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from remora.api import BadRequest, TooLarge, convert
from remora_plugins.rayjob.objects import Metadata, from_base64, is_only_named, title_of
from remora_plugins.rayjob.spec import Camel, File

Kind = Literal["ConfigMap", "Secret"]

_MAX_MIB = 8
_BYTES_PER_ENTRY = 256


class _Object(Camel, frozen=True):
    data: dict[str, str | None] | None = None
    string_data: dict[str, str | None] | None = None
    binary_data: dict[str, str | None] | None = None


class ConfigData:
    """Decodes an object when it is first asked for, so a mistake in an unused one does no harm."""

    def __init__(self, documents: Sequence[dict[str, Any]]) -> None:
        self._by_title: dict[str, list[dict[str, Any]]] = {}
        self._decoded: dict[int, dict[str, File]] = {}
        self._room = _MAX_MIB * 2**20
        self.namespace: str | None = None
        """That of the RayJob being read."""
        for document in documents:
            # A name alone must not pass for an empty object.
            if not is_only_named(document):
                self._by_title.setdefault(title_of(document), []).append(document)

    def find(self, kind: Kind, name: str) -> Mapping[str, File] | None:
        """Return each key's value. Of two objects with one name the later wins, as in kubectl."""
        title = title_of({"kind": kind, "metadata": {"name": name}})
        for document in reversed(self._by_title.get(title, [])):
            metadata = convert(document.get("metadata"), Metadata, f"The {title}: its metadata")
            if metadata.name == name and len({metadata.namespace, self.namespace} - {None}) <= 1:
                if id(document) not in self._decoded:
                    self._decoded[id(document)] = _values(document, f"The {title}")
                return self._decoded[id(document)]
        return None

    def was_used(self, document: Mapping[str, Any]) -> bool:
        return id(document) in self._decoded

    def count(self, value: str | bytes) -> None:
        """Count each use of a value, because a small manifest can repeat one many times."""
        self._room -= len(value) + _BYTES_PER_ENTRY
        if self._room < 0:
            raise TooLarge(
                f"The files and variables of the manifest's RayJobs take more than {_MAX_MIB} MiB; "
                "put large files in the working directory."
            )


def _values(document: Mapping[str, Any], subject: str) -> dict[str, File]:
    found, secret = convert(document, _Object, subject), document["kind"] == "Secret"
    encoded, plain = (found.data, found.string_data) if secret else (found.binary_data, found.data)
    values = {}
    for key, text in (encoded or {}).items():
        try:
            content = from_base64(text or "")
        except ValueError:
            raise BadRequest(f"{subject} has a value that is not base64: {key[:80]!r}.") from None
        values[key] = File(content=content, verbatim=True)
    for key, text in (plain or {}).items():
        values[key] = File(content=(text or "").encode(), verbatim=secret)
    return values
