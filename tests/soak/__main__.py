import argparse
import asyncio
import contextlib
import sys
import tempfile
import time
from pathlib import Path

from remora.testing import AgentProcess
from soak.run import CONFIG, Soak
from support.ray import Ray
from support.redis import Redis


async def main(options):
    async with contextlib.AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="soak")))
        store = stack.enter_context(Redis() if options.store == "redis" else Ray())
        if options.store == "gcs":
            store.start_head()

        async def start_agent(*flags, **more):
            agent = AgentProcess(directory / "agent", *flags, **more)
            stack.push_async_callback(agent.close)
            await agent.start()
            return agent

        agent = await store.start_agent(start_agent, config=CONFIG)
        sizes = {"seed": options.seed, "jobs": options.jobs, "kills": options.kills}
        soak, began = Soak(agent, store, directory, **sizes), time.monotonic()
        faults = await soak.run()
    counts = ", ".join(f"{count} {what}" for what, count in sorted(soak.done.items()))
    print(f"Seed {options.seed} on {options.store}, {time.monotonic() - began:.0f} s: {counts}.")
    print("\n".join(faults) or "No faults were found.")
    return bool(faults)


parser = argparse.ArgumentParser(prog="soak", description="Drive an agent through faults.")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--jobs", type=int, default=5000)
parser.add_argument("--kills", type=int, default=200)
parser.add_argument("--store", choices=["redis", "gcs"], default="redis")
sys.exit(asyncio.run(main(parser.parse_args())))
