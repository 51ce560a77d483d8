"""Runs the topics, and prints their rows as a Markdown table."""

import asyncio
import compileall
import importlib
import os
import pkgutil
import platform
import sys
import time
import traceback

import click
import psutil

import benchmarks
import remora
import remora_plugins
from benchmarks.harness import Bench
from benchmarks.harness.table import HEADER
from support.ray import require_isolation

TOPICS = [
    module.name
    for module in pkgutil.iter_modules(benchmarks.__path__)
    if not module.ispkg and not module.name.startswith("_")
]


@click.command()
@click.argument("topics", nargs=-1, type=click.Choice(TOPICS))
@click.option("--quick", is_flag=True, help="Small sizes, only to see that everything runs.")
def main(topics, quick):
    """Measure TOPICS, or all. Exits with 1 if one breaks; a missed target is only shown."""
    require_isolation()
    # As an install does, and as Ray's has: a checkout may have no bytecode.
    for directory in (*remora.__path__, *remora_plugins.__path__):
        compileall.compile_dir(directory, quiet=1)
    memory = psutil.virtual_memory().total / 2**30
    cores = len(os.sched_getaffinity(0))
    print(f"{cores} cores, {memory:.0f} GiB, Python {platform.python_version()}", end="")
    print(", quick sizes\n" if quick else "\n")
    print(HEADER, flush=True)
    if broken := asyncio.run(_run(topics or TOPICS, quick)):
        sys.exit(f"These topics broke: {', '.join(broken)}")


async def _run(topics, quick):
    broken, times = [], []
    async with Bench(quick) as bench:
        for topic in topics:
            started = time.monotonic()
            try:
                async for row in importlib.import_module(f"benchmarks.{topic}").measure(bench):
                    print(row, flush=True)
            except Exception:
                traceback.print_exc()
                broken.append(topic)
            times.append(f"{topic} {time.monotonic() - started:.0f} s")
    print(f"\nTook: {', '.join(times)}", file=sys.stderr)
    return broken


main()
