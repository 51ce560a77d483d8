"""Fetches the file that REMORA_DOWNLOAD describes, and prints the outcome as a line of JSON.

fsspec and the cloud libraries behind it are far too large to load into the agent.
"""

import importlib
import json
import os
import sys
import threading
from typing import Any, NoReturn

_CHUNK_BYTES = 4 * 1024 * 1024
# Ray's names for what fsspec calls otherwise.
_ALIASES = {"azure": "az"}


def finish(**result: str) -> NoReturn:
    print("\n" + json.dumps(result), flush=True)
    os._exit(0)  # A library's threads may be stuck, and would hold up an ordinary exit.


def exit_when_stalled(progress: threading.Event, patience: float) -> None:
    while progress.wait(patience):
        progress.clear()
    finish(try_again=f"the server was silent for {patience:g} s.")


def look_up(fsspec: Any, url: str) -> tuple[Any, str, dict[str, Any]]:
    """Return the file system, the path in it, and what it says of that path."""
    system, path = fsspec.core.url_to_fs(url)
    no_credentials: Any = ()
    if url.startswith(("s3://", "s3a://")):
        no_credentials = importlib.import_module("botocore.exceptions").NoCredentialsError
    try:
        return system, path, system.info(path)
    except no_credentials:
        system, path = fsspec.core.url_to_fs(url, anon=True)  # The object may be public.
    try:
        return system, path, system.info(path)
    except PermissionError:
        sys.exit("no AWS credentials were found, and it is not a public object.")


def fetch(uri: str, target: str, version: str | None, max_bytes: int, patience: float) -> str:
    fsspec: Any = importlib.import_module("fsspec")
    scheme, _, rest = uri.partition("://")
    scheme = _ALIASES.get(scheme.lower(), scheme.lower())
    fsspec.get_filesystem_class(scheme)  # Slow to import, which is not the server's fault.
    progress = threading.Event()
    threading.Thread(target=exit_when_stalled, args=(progress, patience), daemon=True).start()

    system, path, found = look_up(fsspec, f"{scheme}://{rest}")
    if found["type"] == "directory":
        sys.exit("it is a directory, not an archive.")
    if (found.get("size") or 0) > max_bytes:
        sys.exit(f"it is larger than the limit of {max_bytes} bytes (max_package_size).")
    current = str(found.get("ETag") or found.get("etag") or system.ukey(path))
    if current != version:
        with system.open(path, "rb", block_size=_CHUNK_BYTES) as source, open(target, "wb") as copy:
            while copy.tell() <= max_bytes and (chunk := source.read(_CHUNK_BYTES)):
                copy.write(chunk)
                progress.set()
    return current


if __name__ == "__main__":
    try:
        finish(version=fetch(**json.loads(os.environ.pop("REMORA_DOWNLOAD"))))
    except FileNotFoundError:
        sys.exit("there is no such file.")
    except ImportError as error:
        sys.exit(f"{str(error).rstrip('.')}, in the agent's environment.")
    except (PermissionError, ValueError) as error:
        sys.exit(f"{str(error).rstrip('.')}.")
    except Exception as error:
        finish(try_again=f"{str(error).rstrip('.') or type(error).__name__}.")
