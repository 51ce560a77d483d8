"""`remora rayjob`."""

import copy
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import click
import msgspec

from remora import Client
from remora.api import (
    NotFound,
    convert,
    json_option,
    pass_client,
    print_fields,
    print_json,
    print_notice,
    print_table,
)
from remora_plugins.rayjob.records import Phase
from remora_plugins.rayjob.views import Applied, Deleted, Page, RayJob

_ROOT = "/remora/v1/rayjobs"


@click.group()
def rayjob() -> None:
    """Run KubeRay's RayJob manifests, without Kubernetes."""


@rayjob.command()
@click.option(
    "-f", "--filename", "files", type=click.File("rb"), required=True, multiple=True,
    help="A manifest, in YAML or JSON; - for standard input. May be repeated.",
)  # fmt: skip
@click.option("--working-dir", metavar="PATH|URI", help="The code, in place of the manifest's.")
@json_option
@pass_client
def apply(
    client: Client, files: tuple[IO[bytes], ...], working_dir: str | None, as_json: bool
) -> None:
    """Create a manifest's RayJobs and RayCronJobs. A RayJob that exists is not run again."""
    from remora_plugins.rayjob.documents import read_documents
    from remora_plugins.rayjob.manifests import read_manifests
    from remora_plugins.rayjob.objects import name_of, objects

    documents = [found for f in files for found in read_documents(f.read(), f"The file {f.name}")]
    # This also shows a mistake before a long upload.
    unused = set(map(id, read_manifests(documents).unused))
    paths = [Path(file.name) for file in files]
    items = [
        # Only its name is needed, for the notice, and it may be a Secret.
        {"kind": found["kind"], "metadata": {"name": name_of(found)}}
        if id(found) in unused
        else _prepare_document(client, found, working_dir, paths)
        for found in objects(documents)
    ]
    applied = client.request("POST", _ROOT, Applied, json={"kind": "List", "items": items})
    if applied.notice:
        print_notice(applied.notice)
    if as_json:
        return print_json(applied)
    for outcome in applied.items:
        click.echo(f"{outcome.kind.lower()}/{outcome.name} {outcome.result}")
    return None


@rayjob.command()
@click.argument("name")
@click.option("--reveal", is_flag=True, help="With --json, show variables and URLs' credentials.")
@json_option
@pass_client
def get(client: Client, name: str, reveal: bool, as_json: bool) -> None:
    """Show a RayJob."""
    found = client.get(_path(client, name), RayJob, query={"reveal": reveal})
    if as_json:
        return print_json(found)
    status = found.status
    return print_fields(
        {
            "Name": found.metadata.name,
            "Deployment": _deployment(found),
            "Reason": status.reason,
            "Job": status.job_id,
            "Job status": status.job_status,
            "Earlier jobs": ", ".join(id for id in status.job_ids if id != status.job_id),
            "Entrypoint": found.spec["entrypoint"],
            "Cluster": status.ray_cluster_name,
            "Ray address": status.ray_cluster_address,
            "Dashboard": status.dashboard_url,
            "Started": status.start_time,
            "Ended": status.end_time,
            "Message": status.message,
        }
    )


@rayjob.command("list")
@json_option
@pass_client
def list_(client: Client, as_json: bool) -> None:
    """List the agent's RayJobs."""
    found = list(_all_rayjobs(client))
    if as_json:
        return print_json(found)
    headings = ("NAME", "JOB STATUS", "DEPLOYMENT STATUS", "CLUSTER", "STARTED", "ENDED")
    return print_table(headings, map(_row, found))


@rayjob.command()
@click.argument("name")
@click.option("-f", "--follow", is_flag=True, help="Go on, through retries, until the RayJob ends.")
@click.option("--tail", type=click.IntRange(0), metavar="N", help="Start at the last N lines.")
@pass_client
def logs(client: Client, name: str, follow: bool, tail: int | None) -> None:
    """Print the log of a RayJob's latest job. With --follow, exit 1 if the RayJob fails."""
    path = _path(client, name)
    status = client.get(path, RayJob).status
    if not follow:
        if not status.job_ids:
            raise NotFound(f"The RayJob {name!r} has no job, so no log. {status.message}")
        return _print_log(client, status.job_ids[-1], follow=False, lines=tail)
    printed = max(len(status.job_ids) - 1, 0)

    def has_progressed(found: RayJob) -> bool:
        return len(found.status.job_ids) > printed or _is_settled(found)

    while len((status := client.poll(path, RayJob, has_progressed).status).job_ids) > printed:
        _print_log(client, status.job_ids[printed], follow=True, lines=tail)
        printed, tail = printed + 1, None
    if status.job_deployment_status is not Phase.COMPLETE:
        print_notice(status.message)
    sys.exit(status.job_deployment_status is Phase.FAILED)


@rayjob.command()
@click.argument("name")
@pass_client
def suspend(client: Client, name: str) -> None:
    """Stop a RayJob's job and remove its cluster, and wait until that is done."""
    path = _path(client, name)
    client.request("POST", f"{path}/suspend")
    found = client.poll(path, RayJob, lambda now: _is_settled(now) or not now.spec.get("suspend"))
    click.echo(f"rayjob/{found.metadata.name} {_deployment(found).lower()}")


@rayjob.command()
@click.argument("name")
@pass_client
def resume(client: Client, name: str) -> None:
    """Start a suspended RayJob anew."""
    found = client.request("POST", _path(client, name) + "/resume", RayJob)
    click.echo(f"rayjob/{found.metadata.name} resumed")


@rayjob.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@pass_client
def delete(client: Client, names: tuple[str, ...]) -> None:
    """Remove RayJobs, with their private clusters, their jobs and those jobs' logs."""
    unknown = []
    for name in names:
        try:
            gone = client.request("DELETE", _path(client, name), Deleted).deleted
        except NotFound as error:
            unknown.append(str(error))
        else:
            click.echo(f"rayjob/{_bare_name(name)} {'deleted' if gone else 'is being deleted'}")
    if unknown:
        raise NotFound(" ".join(dict.fromkeys(unknown)))


def _prepare_document(
    client: Client, document: dict[str, Any], working_dir: str | None, manifests: list[Path]
) -> object:
    """Return the document with what its runtime environment needs from this machine uploaded."""
    from remora_plugins.rayjob.job_spec import runtime_env_of
    from remora_plugins.rayjob.objects import title_of

    if document["kind"] not in ("RayJob", "RayCronJob"):
        return document
    spec = (document := copy.deepcopy(document))["spec"]
    if document["kind"] == "RayCronJob":
        spec = spec["jobTemplate"].get("spec", spec["jobTemplate"])
    runtime_env = runtime_env_of(spec, f"The {title_of(document)}")
    runtime_env |= {"working_dir": working_dir} if working_dir else {}
    uploaded = msgspec.json.encode(_upload_code(client, runtime_env, manifests)).decode()
    spec |= {"runtimeEnv": None, "runtimeEnvYAML": uploaded}
    return document


def _upload_code(
    client: Client, runtime_env: dict[str, Any], manifests: list[Path]
) -> dict[str, Any]:
    """Leave manifests out: one may hold a Secret, and editing one must change no package."""
    given = runtime_env.get("excludes") or []
    patterns = [*convert(given, list[str], "The runtime_env's excludes")]
    if isinstance(working_dir := runtime_env.get("working_dir"), str):
        root = os.path.realpath(os.path.expanduser(working_dir))
        for path in (path.parent.resolve() / path.name for path in manifests):
            if path.is_relative_to(root):
                patterns.append("/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", str(path.relative_to(root))))
    uploaded = client.upload_runtime_env(runtime_env | {"excludes": patterns})
    del uploaded["excludes"]
    return uploaded | ({"excludes": given} if given else {})


def _bare_name(name: str) -> str:
    return name.removeprefix("rayjob/")


def _path(client: Client, name: str) -> str:
    if not _bare_name(name).strip("."):
        raise NotFound(f"There is no RayJob {name!r}.")
    return f"{_ROOT}/{client.quote(_bare_name(name))}"


def _all_rayjobs(client: Client) -> Iterator[RayJob]:
    cursor: str | None = ""
    while cursor is not None:
        page = client.get(_ROOT, Page, query={"cursor": cursor})
        yield from page.items
        cursor = page.next_cursor


def _deployment(found: RayJob) -> str:
    return "Deleting" if found.metadata.deleting else found.status.job_deployment_status or "New"


def _row(found: RayJob) -> tuple[object, ...]:
    status = found.status
    place = (status.ray_cluster_name, status.start_time, status.end_time)
    return found.metadata.name, status.job_status, _deployment(found), *place


def _is_settled(found: RayJob) -> bool:
    phase = found.status.job_deployment_status
    return phase.final or (phase is Phase.SUSPENDED and bool(found.spec.get("suspend")))


def _print_log(client: Client, job_id: str, *, follow: bool, lines: int | None) -> None:
    for chunk in client.logs(job_id, follow=follow, lines=lines):
        click.echo(chunk, nl=False)
