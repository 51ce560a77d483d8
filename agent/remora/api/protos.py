"""Loading the messages of a `.proto` file, from the descriptor set that `make protos` keeps."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, NamedTuple


class Method(NamedTuple):
    path: str
    request: Any
    reply: Any


class Proto(NamedTuple):
    messages: dict[str, Any]
    """Message classes by name, those of imported files too."""
    methods: dict[str, Method]


@functools.cache
def load_proto(source: Path) -> Proto:
    from google.protobuf import descriptor_pb2, descriptor_pool
    from google.protobuf.message_factory import GetMessageClass

    pool, proto = descriptor_pool.DescriptorPool(), Proto({}, {})
    compiled = source.with_suffix(".binpb").read_bytes()
    for description in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        file = pool.AddSerializedFile(description.SerializeToString())
        for name, message in file.message_types_by_name.items():
            proto.messages[name] = GetMessageClass(message)
        for service in file.services_by_name.values():
            for method in service.methods:
                request, reply = map(GetMessageClass, (method.input_type, method.output_type))
                path = f"/{service.full_name}/{method.name}"
                proto.methods[method.name] = Method(path, request, reply)
    return proto
