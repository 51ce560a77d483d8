"""A full snapshot of 10,000 jobs, against Ray's `GET /api/jobs/` over the same records.

An agent beside a minimal Ray head really runs the jobs, each with metadata and a variable. Their
records are then written to the GCS of the Ray head that has a dashboard, through Ray's own class
for them, because running them there would take hours. Both sides must list every id.

Each time is a median, and ends with the reply's last byte. No reply is served from a cache: the
agent collects anew for each. Fifty consumers ask at one moment on connections of their own, and
their cost is the agent's CPU time, which is compared with that of a single snapshot.
"""

import asyncio
import contextlib
import json
import time
from statistics import median

import psutil

from benchmarks.harness import Caller, Row, times_less, within
from support.ray import run_in

_SNAPSHOT = "/remora/v1/snapshot"
_CONSUMERS = 50
_IN_FLIGHT = 8

_COPY_TO_RAY = """
import asyncio, json, sys
from ray._raylet import GcsClient
from ray.dashboard.modules.job.common import JobInfo, JobInfoStorageClient, JobStatus

FIELDS = "entrypoint message start_time end_time metadata runtime_env driver_exit_code"
FIELDS += " driver_agent_http_address driver_node_id"

async def copy(address, path):
    storage = JobInfoStorageClient(GcsClient(address=address))
    for job in json.load(open(path)):
        info = JobInfo(status=JobStatus(job["status"]), **{f: job[f] for f in FIELDS.split()})
        await storage.put_info(job["submission_id"], info)

asyncio.run(copy(*sys.argv[1:]))
"""


async def measure(bench):
    count, rounds = bench.size((10_000, 5), (400, 2))
    bench.stop_baseline()
    async with bench.minimal_ray() as ray, bench.agent(ray=ray) as agent:
        await asyncio.gather(*(_run_jobs(agent, count // _IN_FLIGHT) for _ in range(_IN_FLIGHT)))
        records = await agent.get("/api/jobs/")
        ids = {job["submission_id"] for job in records}
        taken = await agent.get(_SNAPSHOT)
        assert taken["missing"] | taken["stale"] | taken["truncated"] == {}
        assert {job["id"] for job in taken["jobs"]["submissions"]} == ids
        ours = median([await _time_get(agent, _SNAPSHOT) for _ in range(rounds)])
        alone, crowd = [await _cpu_seconds(agent, each, rounds) for each in (1, _CONSUMERS)]

    theirs = await _time_ray(bench, records, ids, rounds)
    measured = f"a full snapshot of {count:,} jobs, against Ray's job list"
    yield Row(measured, "s", ray=theirs, remora=ours, target=times_less(5))
    measured = f"the agent's CPU time for {_CONSUMERS} such snapshots at once, against one"
    yield Row(measured, "s", remora=crowd, target=within(5, alone))


async def _run_jobs(agent, count):
    async with Caller(agent) as caller:
        for number in range(count):
            runtime_env = {"env_vars": {"SEED": str(number)}}
            await caller.run("true", metadata={"team": "vision"}, runtime_env=runtime_env)


async def _time_ray(bench, records, ids, rounds):
    baseline = await bench.baseline()
    try:
        (path := bench.directory / "records.json").write_text(json.dumps(records))
        arguments = ("-c", _COPY_TO_RAY, baseline.ray.address, path)
        copied = await run_in("full", "python", *arguments)
        assert copied.returncode == 0, copied.stderr
        async with Caller(baseline) as caller:
            assert ids <= {job["submission_id"] for job in await caller.call("GET", "/api/jobs/")}
        return median([await _time_get(baseline, "/api/jobs/") for _ in range(rounds)])
    finally:
        bench.stop_baseline()


async def _time_get(side, path):
    async with Caller(side) as caller:
        started = time.perf_counter()
        await _read(caller, path)
        return time.perf_counter() - started


async def _cpu_seconds(agent, consumers, rounds):
    process = psutil.Process(agent.pid)
    async with contextlib.AsyncExitStack() as stack:
        callers = [await stack.enter_async_context(Caller(agent)) for _ in range(consumers)]
        before = sum(process.cpu_times()[:2])
        for _ in range(rounds):
            await asyncio.gather(*(_read(caller, _SNAPSHOT) for caller in callers))
        return (sum(process.cpu_times()[:2]) - before) / rounds


async def _read(caller, path):
    async for _ in caller.stream("GET", path):
        pass
