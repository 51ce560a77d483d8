"""`remora snapshot`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import click
import msgspec

from remora import Client
from remora.api import (
    JobStatus,
    Snapshot,
    SnapshotJobs,
    SnapshotNode,
    format_size,
    format_time,
    json_option,
    pass_client,
    print_fields,
    print_json,
    print_notice,
    print_table,
)

_JOBS_SHOWN = 20
_LONGEST_VALUE = 200


@click.command()
@click.option("--sections", metavar="A,B", multiple=True, help="Only these, such as nodes,jobs.")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    help=f"The most items in a list [{_JOBS_SHOWN} jobs; with --json, the agent's limit].",
)
@json_option
@pass_client
def snapshot(client: Client, sections: Sequence[str], limit: int | None, as_json: bool) -> None:
    """Show the whole cluster: nodes, jobs, actors and more."""
    if as_json:
        query = {"sections": sections, "limit": limit}
        print_json(client.get("/remora/v1/snapshot", query=query))
    else:
        _print_summary(client.snapshot(*sections, limit=limit), limit or _JOBS_SHOWN)


def _print_summary(taken: Snapshot, most_jobs: int) -> None:
    print_fields(dict(_overview(taken)))
    if taken.nodes:
        click.echo()
        headings = ["NODE", "STATE", "RAY", "CPU", "MEMORY", "DISK", "GPUS", "FAILED PLUGINS"]
        print_table(headings, map(_node_row, taken.nodes))
    if taken.jobs and (rows := list(_job_rows(taken.jobs))):
        shown = rows[:most_jobs]
        click.echo()
        print_table(["JOB", "STATUS", "NODE", "STARTED", "ENTRYPOINT"], shown)
        if len(shown) < len(rows):
            print_notice("There are more jobs; see `remora job list`.")
    for word, reasons in (("missing", taken.missing), ("stale", taken.stale)):
        for path, reason in reasons.items():
            print_notice(f"{path} is {word}: {reason}")
    for path, reason in taken.truncated.items():
        print_notice(f"{path} is cut: {reason}")


def _overview(taken: Snapshot) -> Iterator[tuple[str, object]]:
    yield "Taken", format_time(taken.generated_at)
    if cluster := taken.cluster:
        yield "Store", f"{cluster.store.kind} {cluster.store.address or ''}".strip()
        if ray := cluster.ray:
            yield "Ray", f"{ray.version}, live nodes: {sum(node.alive for node in ray.nodes)}"
    if taken.jobs:
        counts = taken.jobs.counts
        yield "Jobs", _count_states(Counter({status.value: counts[status] for status in JobStatus}))
    if taken.actors:
        yield "Actors", _count_states(actor.state for actor in taken.actors)
    if taken.placement_groups:
        yield "Placement groups", _count_states(group.state for group in taken.placement_groups)
    if taken.serve and taken.serve["running"]:
        applications = (f"{app['name']} {app['status']}" for app in taken.serve["applications"])
        yield "Serve", ", ".join(applications) or "no applications"
    for name, value in taken.plugins.items():
        text = msgspec.json.encode(value).decode()
        if name == "queue" and isinstance(value, dict) and "waiting_count" in value:
            yield "Queue", f"{value.get('running_count')} running, {value['waiting_count']} waiting"
        elif name == "schedules" and isinstance(value, list) and value:
            yield "Schedules", f"{len(value)}; see `remora schedule list`"
        elif value:
            yield f"plugins.{name}", text[:_LONGEST_VALUE] + "..." * (len(text) > _LONGEST_VALUE)


def _count_states(states: Iterable[str]) -> str:
    counted = Counter(states).items()
    return ", ".join(f"{count} {state.lower()}" for state, count in counted if count) or "none"


def _node_row(node: SnapshotNode) -> list[object]:
    figures: list[object] = [None] * 5
    if machine := node.machine:
        figures = [
            machine.ray,
            f"{machine.cpu_percent:.0f}% of {machine.cpus}",
            _percent_of(machine.memory_used_bytes, machine.memory_total_bytes),
            _percent_of(machine.disk_used_bytes, machine.disk_total_bytes),
            len(machine.gpus) or None,
        ]
    state = "draining" if node.draining and node.state == "alive" else node.state
    failed = ", ".join(plugin.name for plugin in node.plugins if plugin.state == "failed")
    return [node.name, state, *figures, failed]


def _percent_of(used: int, total: int) -> str:
    return f"{used / max(total, 1):.0%} of {format_size(total)}"


def _job_rows(jobs: SnapshotJobs) -> Iterator[list[object]]:
    for driver in jobs.drivers:
        if driver.alive and driver.submission_id is None:
            started = format_time(driver.start_time)
            yield [driver.id, "RUNNING", driver.node_ip, started, driver.entrypoint]
    for job in jobs.submissions:
        yield [job.id, job.status, job.node, format_time(job.start_time), job.entrypoint]
