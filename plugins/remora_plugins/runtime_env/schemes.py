"""The built-in URI schemes."""

import asyncio
import importlib.metadata
import importlib.util
import json
import os
import shutil
import sys
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from remora.api import (
    Agent,
    BadRequest,
    Download,
    Fetched,
    Hold,
    Job,
    JobFailure,
    Unavailable,
    UriScheme,
    time_limit,
)
from remora_plugins.runtime_env import files
from remora_plugins.runtime_env.cache import Cache
from remora_plugins.runtime_env.commands import PROGRAMS
from remora_plugins.runtime_env.preparation import Preparation
from remora_plugins.runtime_env.registry import redacted
from remora_plugins.runtime_env.settings import RuntimeEnvSettings
from remora_plugins.runtime_env.uploads import PREFIX, Uploads, check_name

_FSSPEC_SCHEMES = (
    *("s3", "s3a", "gs", "az", "azure", "abfs", "abfss", "oci", "oss", "hf"),
    *("ftp", "sftp", "smb", "hdfs", "webhdfs"),
)
_PATH_VARIABLES = ("CURL_CA_BUNDLE", "NETRC", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "SSL_CERT_FILE")


def built_in() -> Iterator[UriScheme]:
    registered = importlib.metadata.entry_points(group="fsspec.specs").names
    for name in (*_FSSPEC_SCHEMES, *registered):
        yield UriScheme(name, _fetch_with_fsspec, _accept_for_fsspec)
    yield UriScheme("gcs", _fetch_upload, _accept_upload, strip_top_directory=False)
    yield UriScheme("http", _fetch_http, _accept_http)
    yield UriScheme("https", _fetch_http, _accept_http)
    yield UriScheme("file", _fetch_file, _accept_path)
    yield UriScheme("local", _find_directory, _accept_path)


@time_limit(None)
async def _accept_upload(agent: Agent, uri: str, job: Job) -> Sequence[Hold]:
    return await agent.require(Uploads).accept(check_name(uri[len(PREFIX) :]), job)


async def _fetch_upload(agent: Agent, download: Download) -> Fetched:
    setup, name = download.setup, download.uri[len(PREFIX) :]
    assert isinstance(setup, Preparation)
    key = await agent.require(Uploads).copy_for(name, setup.job, setup.ray_address, setup.owner)
    return Fetched(path=agent.require(Cache).archive(key), digest=key.rpartition("-")[2])


def _path(uri: str) -> Path:
    return Path(uri.partition("://")[2].removeprefix("localhost"))


async def _accept_path(agent: Agent, uri: str, job: Job) -> None:
    if not _path(uri).is_absolute():
        raise BadRequest(
            f"The path in {redacted(uri)} must be absolute, with three slashes before it."
        )


async def _find_directory(agent: Agent, download: Download) -> Fetched:
    if not _path(download.uri).is_dir():
        raise JobFailure(f"{download.uri} is not a directory on the node {agent.node_name}.")
    return Fetched(path=_path(download.uri))


async def _fetch_file(agent: Agent, download: Download) -> Fetched:
    path = _path(download.uri)
    if not path.exists():
        path = Path(urllib.parse.unquote(str(path)))
    if not path.is_file():
        hint = "; name a directory with local://" if path.is_dir() else ""
        raise JobFailure(f"{download.uri} is not a file on the node {agent.node_name}{hint}.")
    version = files.file_version(path)
    if version != download.version:
        files.check_size(path.stat().st_size, download.max_bytes, download.uri)
        try:
            await asyncio.to_thread(shutil.copyfile, path, download.target)
        except OSError as error:
            raise JobFailure(f"{download.uri} could not be copied: {error.strerror}.") from None
    return Fetched(version=version)


async def _accept_http(agent: Agent, uri: str, job: Job) -> None:
    import yarl

    try:
        host = yarl.URL(uri).host
    except ValueError:
        host = None
    if not host:
        raise BadRequest(f"The URL {redacted(uri)} has no valid host and port.")


async def _fetch_http(agent: Agent, download: Download) -> Fetched:
    if download.version == "{}":
        return Fetched()  # The server has no way to say that it changed, so it counts as fixed.
    # As in Ray, the node's variables choose the proxy, certificates and token, and not the job's.
    env = agent.child_environment()
    # The program runs in another directory than ours.
    paths = {
        name: os.path.abspath(os.path.expanduser(env[name]))
        for name in _PATH_VARIABLES
        if env.get(name)
    }
    return await _fetch_in_process(agent, download, [PROGRAMS / "http_fetch.py"], env | paths)


async def _accept_for_fsspec(agent: Agent, uri: str, job: Job) -> None:
    if importlib.util.find_spec("fsspec") is None:
        wanted = "remora-agent[s3]" if uri.startswith("s3") else "fsspec and its package for that"
        raise BadRequest(f"To fetch {redacted(uri)}, install {wanted} in the agent's environment.")


async def _fetch_with_fsspec(agent: Agent, download: Download) -> Fetched:
    # With -E, because the job's PYTHONPATH is meant for another interpreter.
    arguments = ("-E", PROGRAMS / "fsspec_fetch.py")
    return await _fetch_in_process(agent, download, arguments, download.setup.env)


async def _fetch_in_process(
    agent: Agent, download: Download, arguments: Sequence[str | Path], env: Mapping[str, str]
) -> Fetched:
    request = {
        "uri": download.uri,
        "target": str(download.target),
        "version": download.version,
        "max_bytes": download.max_bytes,
        "patience": float(agent.settings(RuntimeEnvSettings).download_timeout),
    }
    # In a variable, because every user of the machine can read a command line.
    env = {**env, "REMORA_DOWNLOAD": json.dumps(request)}
    command = (sys.executable, "-P", *arguments)
    what = f"Fetching {redacted(download.uri)}"
    output = await download.setup.run(what, *command, env=env, quiet=True)
    result = json.loads(output.splitlines()[-1])
    if "try_again" in result:
        raise Unavailable(redacted(result["try_again"]))
    return Fetched(version=result["version"])
