"""What serving a job's large file costs. Ray has no such route.

A job writes 2 GB of zeros. They are read once from its own agent, and once through another agent
on the same Redis. Growth is the rise in peak RSS of the agent that is asked.
"""

import time

from benchmarks.harness import Caller, PeakGrowth, Row, at_most
from support.redis import Redis


async def measure(bench):
    megabytes = bench.size(2000, 20)
    with Redis() as redis:
        flags = ("--gcs-address", redis.address, "--node-name")
        async with bench.agent(*flags, "a") as owner, bench.agent(*flags, "b") as other:
            await owner.run(f"head -c {megabytes}MB /dev/zero > large", submission_id="j")
            for agent, way in ((owner, "from its own agent"), (other, "through another agent")):
                what = f"a {megabytes:,} MB file {way}"
                growth, started = PeakGrowth(agent.pid), time.monotonic()
                async with Caller(agent) as caller:
                    pieces = caller.stream("GET", "/remora/v1/jobs/j/files/large")
                    assert sum([len(piece) async for piece in pieces]) == megabytes * 10**6
                yield Row(what, "MB/s", remora=megabytes / (time.monotonic() - started))
                yield Row(f"{what}: growth", "B", remora=growth.bytes(), target=at_most(20 * 2**20))
