"""A job's stacks, for people."""

from collections import defaultdict
from collections.abc import Iterator

import click

from remora.api import print_notice
from remora.api.provisional import JobProcess, JobStacks, ProcessStack
from remora.cli.job.blocks import print_block

# Every driver or worker has some of these, and they would bury the job's own frames.
_RAYS_THREADS = ("PythonGCThread", "ray_listen_error_messages", "ray_print_logs")


def print_stacks(found: JobStacks) -> None:
    first_with: dict[str, JobProcess] = {}
    unread = defaultdict(list)
    for stack in found.stacks:
        process = stack.process
        if stack.error:
            unread[stack.error].append(str(process.pid))
            continue
        # Many workers often wait in the same place.
        first = first_with.setdefault(repr([thread.frames for thread in stack.threads]), process)
        same = [f"The same stacks as {first.pid} on {first.node}."]
        title = f"Process {process.pid} on {process.node} ({process.role}): {process.command}"
        print_block(title, _lines(stack) if first is process else same)
        click.echo()
    for error, pids in unread.items():
        print_notice(f"No stack of {', '.join(pids)}: {error}")
    for sentence in found.missing:
        print_notice(sentence)


def _lines(stack: ProcessStack) -> Iterator[str]:
    for thread in stack.threads:
        if thread.name in _RAYS_THREADS and thread.state == "idle":
            continue
        yield f"Thread {thread.id} ({thread.state}) {thread.name or ''}".rstrip()
        yield from (f"  {frame}" for frame in thread.frames)
