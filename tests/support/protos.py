"""Compiles each `.proto` file of the plugins to the `.binpb` beside it: `make protos`."""

import subprocess
import sys
from pathlib import Path

SOURCES = sorted((Path(__file__).parents[2] / "plugins" / "remora_plugins").rglob("*.proto"))


def compile_proto(source, target):
    flags = ["--proto_path=.", "--include_imports", f"--descriptor_set_out={target}"]
    protoc = [sys.executable, "-m", "grpc_tools.protoc"]
    subprocess.run([*protoc, *flags, source.name], cwd=source.parent, check=True)


if __name__ == "__main__":
    for source in SOURCES:
        compile_proto(source, source.with_suffix(".binpb"))
