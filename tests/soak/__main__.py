import argparse
import asyncio
import sys
import tempfile
import time
from pathlib import Path

from soak.faults import KINDS
from soak.fleet import Fleet
from soak.run import Soak
from support.environments import python_of
from support.ray import Ray
from support.redis import Redis

_MOST_FINDINGS_SHOWN = 50


async def main(options):
    began = time.monotonic()
    released = [python_of("released") for _ in range(options.released)]
    with (
        tempfile.TemporaryDirectory(prefix="soak") as directory,
        Redis() if options.store == "redis" else Ray() as store,
    ):
        members = {"new": options.new, "released": released, "slots": options.slots}
        async with Fleet(store, Path(directory), **members) as fleet:
            sizes = {"jobs": options.jobs, "kills": options.kills}
            soak = Soak(fleet, seed=options.seed, kinds=options.kinds * options.rounds, **sizes)
            findings = await soak.run()
    counts = ", ".join(f"{count} {what}" for what, count in sorted(soak.done.items()))
    print(
        f"Seed {options.seed} on {options.store}, {options.new} new agents and "
        f"{options.released} released, {time.monotonic() - began:.0f} s: {counts}."
    )
    print("\n".join(findings[:_MOST_FINDINGS_SHOWN]) or "No faults were found.")
    if len(findings) > _MOST_FINDINGS_SHOWN:
        print(f"And {len(findings) - _MOST_FINDINGS_SHOWN} more.")
    return bool(findings)


parser = argparse.ArgumentParser(prog="soak", description="Drive a fleet of agents through faults.")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--store", choices=["redis", "gcs"], default="redis")
parser.add_argument("--new", type=int, default=2, help="agents from this checkout")
parser.add_argument("--released", type=int, default=1, help="agents of the last release")
parser.add_argument("--slots", type=int, default=0, help="each agent's --max-running-jobs")
parser.add_argument("--jobs", type=int, default=3000, help="besides the arrays and the bursts")
parser.add_argument("--kills", type=int, default=100)
parser.add_argument(
    "--kinds",
    nargs="*",
    choices=KINDS,
    default=list(KINDS),
    metavar="KIND",
    help=f"the faults to cause besides kills; by default all: {', '.join(KINDS)}",
)
parser.add_argument("--rounds", type=int, default=1, help="how often to cause each kind")
options = parser.parse_args()
if options.new < (2 if options.kinds else 1):
    parser.error("--new must be at least 2, or 1 with an empty --kinds")
if options.slots and options.kinds:
    parser.error("--slots needs an empty --kinds, whose jobs count on starting at once")
sys.exit(asyncio.run(main(options)))
