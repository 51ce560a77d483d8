"""Prometheus's service discovery, in the form and at the paths that Ray has it."""

import asyncio
import contextlib
import os
from pathlib import Path
from urllib.parse import urlsplit

from remora.api import Agent, Cluster, Unavailable, encode_json

FILE_NAME = "prom_metrics_service_discovery.json"


async def target_groups(agent: Agent) -> list[dict[str, object]]:
    """An unreachable agent is a target until it counts as dead, so Prometheus shows it as down."""
    cluster = agent.find(Cluster)
    urls = [n.url for n in await cluster.nodes() if n.state != "dead"] if cluster else [agent.url]
    parts = [urlsplit(url) for url in sorted(set(urls))]
    return [
        {"labels": {"job": "ray", **labels}, "targets": targets}
        for scheme, labels in (("http", {}), ("https", {"__scheme__": "https"}))
        if (targets := [url.netloc for url in parts if url.scheme == scheme])
    ]


async def write_file(agent: Agent, session_dir: Path) -> None:
    """In an outage of the store, the file keeps the targets that it has."""
    with contextlib.suppress(Unavailable):
        await asyncio.to_thread(_write, session_dir, encode_json(await target_groups(agent)))


def _write(session_dir: Path, content: bytes) -> None:
    """Every user can write to Ray's directories, so we rename into place and follow no link."""
    file, link = session_dir / FILE_NAME, session_dir.parent / FILE_NAME
    draft = session_dir / f".remora-{os.urandom(6).hex()}.part"
    try:
        if changed := not (file.is_file() and file.read_bytes() == content):
            with draft.open("xb") as opened:
                opened.write(content)
                os.fchmod(opened.fileno(), 0o644)
            draft.replace(file)
        # Prometheus watches the link's directory, so only a new link makes it read at once.
        if changed or not (link.is_symlink() and link.readlink() == file):
            draft.symlink_to(file)
            draft.replace(link)
    finally:
        draft.unlink(missing_ok=True)
