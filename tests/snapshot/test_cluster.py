"""Any agent serves the whole cluster, and says which of it may be out of date."""

import asyncio
import signal

from remora.testing import eventually
from support.fleet import published
from support.watching import PATIENT, activity, snapshot, snapshot_where


def jobs_of(taken):
    return {(job["id"], job["node"]) for job in taken["jobs"]["submissions"]}


async def test_a_frozen_peer_and_then_a_frozen_store_are_named(redis, start_agent):
    a, b = await asyncio.gather(*(redis.start_agent(start_agent, node=name) for name in "ab"))
    await a.run("true", submission_id="here")
    await b.run("true", submission_id="there")
    await published(redis, "there", "SUCCEEDED")
    both = {("here", "a"), ("there", "b")}

    taken = await snapshot_where(a, lambda t: not (t["missing"] or t["stale"]))
    assert jobs_of(taken) == both
    assert [(node["name"], node["state"]) for node in taken["nodes"]] == [
        ("a", "alive"),
        ("b", "alive"),
    ]
    await snapshot_where(a, lambda t: all(node["machine"] for node in t["nodes"]))

    b.process.send_signal(signal.SIGSTOP)
    taken = await snapshot_where(a, lambda t: {"jobs.b", "nodes.b"} <= t["stale"].keys())
    assert "'b' is unreachable" in taken["stale"]["jobs.b"]
    assert jobs_of(taken) == both
    assert (await activity(a))["is_active"] == "ERROR"
    b.process.send_signal(signal.SIGCONT)

    redis.freeze()
    await a.run("true")
    taken = await snapshot_where(a, lambda t: t["cluster"] and t["cluster"]["store"]["problem"])
    assert {"jobs.peers", "nodes.peers"} <= taken["stale"].keys()
    assert both < jobs_of(taken)
    redis.thaw()

    async def idle():
        return (await activity(a))["is_active"] == "INACTIVE"

    await eventually(idle)


async def test_with_the_cluster_plugin_off_the_peers_are_missing(redis, start_agent):
    agent = await redis.start_agent(start_agent, config=PATIENT + "[cluster]\nenabled = false")
    id = await agent.submit("true")

    taken = await snapshot(agent)

    assert taken["missing"].keys() == {"nodes.peers", "jobs.peers"}
    assert jobs_of(taken) == {(id, "head")}
    assert taken["nodes"][0]["machine"]["cpus"] >= 1
