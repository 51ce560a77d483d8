"""Our replies against those of the dashboard of ray[default], on one cluster."""

import json

import pytest

from remora.testing import eventually
from support.processes import free_port
from support.ray import Ray

# In the form that the GCS writes it. A real one would take a node's death, and half a minute.
GCS_EVENT = {
    "custom_fields": {"node_id": "22f1"},
    "event_id": "1c477cea7d00ac70171cb679fdcdaddde625",
    "host_name": "box",
    "label": "RAY_NODE_REMOVED",
    "message": r"A node is gone.\nIt was busy.",
    "pid": "5",
    "severity": "ERROR",
    "source_type": "GCS",
    "timestamp": 1798617377,
}


def pick(row, keys):
    return {key: row[key] for key in keys}


async def test_scripts_read_the_same_from_both(start_agent, open_shop):
    port = free_port()
    with Ray("full") as ray:
        ray.start_head(f"--dashboard-port={port}", '--resources={"desk": 1}')
        with (ray.temp_dir / "session_latest/logs/events/event_GCS.log").open("a") as events:
            print(json.dumps(GCS_EVENT), file=events)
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

        async def events_of_each_source():
            ours, rays = (data["events"].get("global", []) for data in await both("/events"))
            ours = {event["eventId"]: event for event in ours}
            sources = {event["sourceType"] for event in rays}
            complete = sources >= {"JOBS", "AUTOSCALER", "GCS"}
            if complete and all(event["eventId"] in ours for event in rays):
                return [(ours[event["eventId"]], event) for event in rays]
            return None

        await eventually(report_agrees)
        for ours, rays in await eventually(events_of_each_source):
            # Ray has a number or text there, by the language of the process that wrote it.
            assert pick(ours, rays) == rays | {"timestamp": float(rays["timestamp"])}
        assert (await agent.request("GET", "/nodes")).status == 400
