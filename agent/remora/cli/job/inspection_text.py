"""An inspection, for people."""

from collections.abc import Iterator, Sequence

import click

from remora.api import format_duration, format_size, print_fields, print_table
from remora.api.provisional import Inspection, JobProcess
from remora.cli.job.blocks import print_block
from remora.model.colours import without_colours

_MOST_PROCESSES = 30
_ERROR_LINES = 6


def print_inspection(found: Inspection) -> None:
    def age(since: int | None) -> str | None:
        return format_duration((found.time - since) / 1000) if since else None

    def ago(since: int | None) -> str | None:
        return f"{age(since)} ago" if since else None

    output_is_seen = found.node and not found.missing
    print_fields(
        {
            "Job": found.id,
            "Status": found.status,
            "Entrypoint": found.entrypoint,
            "Node": found.node,
            "Ray job": ", ".join(found.drivers),
            "Submitted": ago(found.start_time),
            "Ended": ago(found.end_time),
            "Last output": ago(found.last_output_time) or ("none" if output_is_seen else None),
            "Last progress": ago(found.last_progress_time),
            "Message": without_colours(found.message),
        }
    )
    _section("NODE PID ROLE STATE CPU MEMORY PROCESS", list(_process_rows(found.processes)))
    counts = [
        [row.name or "(others)", sum(row.states.values()), _states(row.states)]
        for row in found.tasks
    ]
    _section("TASK COUNT STATES", counts, cut=False)
    _section("RUNNING FOR NODE PID", [[t.name, age(t.since), t.node, t.pid] for t in found.running])
    waits = [[w.name, w.type, w.count, age(w.since), w.reason] for w in found.waiting]
    _section("WAITING TYPE COUNT SINCE FOR", waits, cut=False)
    actors = [
        [a.name, a.state, a.count, a.restarts, _amounts(a.resources), _last_line(a.death_cause)]
        for a in found.actors
    ]
    _section("ACTOR STATE COUNT RESTARTS RESOURCES DEATH", actors)
    stores = [
        [
            store.node,
            f"{format_size(store.used_bytes)} of {format_size(store.size_bytes)}",
            format_size(store.spilled_bytes),
            store.job_objects,
            None if store.job_bytes is None else format_size(store.job_bytes),
        ]
        for store in found.object_stores
    ]
    _section("OBJECT_STORE USED SPILLED JOB'S_OBJECTS THEIR_SIZE", stores)
    for failure in found.failures:
        times = "once" if failure.count == 1 else f"{failure.count:,} times, last"
        when = ago(failure.time) or "at an unknown time"
        click.echo()
        title = f"The task {failure.name!r} failed {times} {when}, with {failure.error}"
        print_block(title, failure.message.splitlines()[-_ERROR_LINES:])
    if found.missing:
        click.echo()
        print_block("MISSING", found.missing)
    click.echo()
    print_block(("Likely cause: " if found.cause else "") + found.conclusion)


def _section(headings: str, rows: Sequence[Sequence[object]], *, cut: bool = True) -> None:
    if rows:
        click.echo()
        print_table([heading.replace("_", " ") for heading in headings.split()], rows, cut=cut)


def _process_rows(processes: Sequence[JobProcess]) -> Iterator[list[object]]:
    depths: dict[tuple[str, int], int] = {}
    for each in processes[:_MOST_PROCESSES]:
        depth = depths[each.node, each.pid] = depths.get((each.node, each.parent), -1) + 1
        use = f"{each.cpu_percent:.0f}%", format_size(each.memory_bytes)
        yield [each.node, each.pid, each.role, each.state, *use, "  " * depth + each.command]
    if rest := processes[_MOST_PROCESSES:]:
        cpu, memory = sum(p.cpu_percent for p in rest), sum(p.memory_bytes for p in rest)
        yield [*[None] * 4, f"{cpu:.0f}%", format_size(memory), f"{len(rest)} more; see --json"]


def _states(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))


def _amounts(resources: dict[str, float]) -> str:
    return ", ".join(
        f"{format_size(amount)} of {name}" if name.endswith("memory") else f"{amount:.10g} {name}"
        for name, amount in resources.items()
    )


def _last_line(text: str | None) -> str:
    return without_colours(text).strip().rpartition("\n")[2]
