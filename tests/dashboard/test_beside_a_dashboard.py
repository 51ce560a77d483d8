"""Our replies against those of the dashboard of ray[default], on one cluster."""

import pytest

from remora.testing import eventually
from support.processes import free_port
from support.ray import Ray


def pick(row, keys):
    return {key: row[key] for key in keys}


async def test_scripts_read_the_same_from_both(start_agent, open_shop):
    port = free_port()
    with Ray("full") as ray:
        ray.start_head(f"--dashboard-port={port}", '--resources={"desk": 1}')
        agent = await ray.start_agent(start_agent)
        await open_shop(agent)

        async def theirs(path):
            url = f"http://127.0.0.1:{port}{path}"
            async with agent.session.get(url, headers=agent.auth) as reply:
                return (await reply.json())["data"]

        async def both(path):
            return (await agent.get(path))["data"], await theirs(path)

        async def has_measured():
            nodes = (await theirs("/nodes?view=summary"))["summary"]
            states = [
                each["state"] for each in (await theirs("/logical/actors"))["actors"].values()
            ]
            return any("mem" in node for node in nodes) and states == ["ALIVE"]

        await eventually(has_measured)
        [ours], [rays] = (data["summary"] for data in await both("/nodes?view=summary"))
        assert ours.keys() <= rays.keys()
        assert pick(ours, ("hostname", "ip")) == pick(rays, ("hostname", "ip"))
        assert ours["bootTime"] == pytest.approx(rays["bootTime"], abs=5)
        assert ours["disk"]["/"] == pytest.approx(rays["disk"]["/"], rel=0.1)
        assert ours["cmdline"] == rays["cmdline"][:1]
        same = ours["raylet"].keys() - {"pid", "numWorkers"}
        same -= {"objectStoreUsedMemory", "objectStoreAvailableMemory"}
        assert pick(ours["raylet"], same) == pick(rays["raylet"], same)

        [ours], [rays] = (data["actors"].values() for data in await both("/logical/actors"))
        same = ("actorId", "jobId", "state", "name", "actorClass", "pid", "numRestarts")
        same += ("startTime", "requiredResources", "exitDetail")
        assert pick(ours, same) == pick(rays, same)
        assert rays["address"].items() <= ours["address"].items()
        assert ours["processStats"]["cmdline"] == ["ray::Clerk"]

        for path in ("/nodes?view=hostNameList", "/api/v0/cluster_metadata", "/logical/actors/0"):
            ours, rays = await both(path)
            assert ours == rays

        async def report_agrees():
            ours, rays = await both("/api/cluster_status")
            return ours["clusterStatus"] and ours == rays

        async def events_agree():
            ours, rays = (data["events"].get("global", []) for data in await both("/events"))
            return rays and all(event in ours for event in rays)

        await eventually(report_agrees)
        await eventually(events_agree)
        assert (await agent.request("GET", "/nodes")).status == 400
