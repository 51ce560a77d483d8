"""The event stream, on one agent and across several."""

import asyncio
import contextlib
import itertools
import signal
import sqlite3

import psutil

from remora import Client
from remora.testing import eventually
from support.plugins import write_plugins
from support.watching import current_event_id, subscribe

WHOLE_RUN = ["PENDING", "RUNNING", "SUCCEEDED"]

# Places each job on the agent that its metadata names.
PLACER = """
    class Placer:
        async def reserve(self, job, explain):
            return Placement(agent_id=job.metadata["to"])

    @hookimpl
    async def lifespan(agent):
        agent.provide(Reservations, Placer())
        yield
"""


async def start_nodes(redis, start_agent, names, **options):
    return await asyncio.gather(*(redis.start_agent(start_agent, node=n, **options) for n in names))


async def test_each_transition_arrives_once_in_order_and_the_past_does_not(agent):
    await current_event_id(agent)
    await agent.run("true", submission_id="past")
    async with subscribe(agent) as one, subscribe(agent) as other:
        ids = await asyncio.gather(*(agent.submit("true") for _ in range(10)))
        for stream in (one, other):
            assert await stream.statuses_until(*ids) == dict.fromkeys(ids, WHOLE_RUN)

        await agent.request("DELETE", f"/api/jobs/{ids[0]}")
        kind, event = await one.next()
        assert (kind, event["id"], event["deleted"]) == ("job", ids[0], True)


async def test_a_stream_resumes_over_a_crash_with_no_gap_or_repeat(agent):
    async with subscribe(agent) as stream:
        await agent.run("true", submission_id="seen", metadata={"a_b": "two\n\nlines"})
        assert (await stream.next())[1]["metadata"] == {"a_b": "two\n\nlines"}
    await agent.run("true", submission_id="unseen")
    await agent.restart(signal.SIGKILL)

    async with subscribe(agent, stream.last_id) as stream:
        statuses = await stream.statuses_until("unseen")

    assert statuses == {"seen": WHOLE_RUN[1:], "unseen": WHOLE_RUN}


async def test_a_consumer_that_cannot_be_caught_up_is_told_and_carries_on(start_agent):
    agent = await start_agent(config="[events]\nkeep_count = 4")
    old = await current_event_id(agent)
    async with subscribe(agent) as stream:
        for _ in range(2):
            await stream.jobs_until(await agent.submit("true"))

    async with subscribe(agent, old) as stream:
        assert await stream.next() == (
            "reset",
            {"reason": "The events since then are no longer kept."},
        )
        assert await stream.statuses_until(id := await agent.submit("true")) == {id: WHOLE_RUN}
    async with subscribe(agent, old.replace(".0", ".999")) as stream:
        assert (await stream.next())[0] == "reset"
    async with subscribe(agent, "another-agent.3", first="reset") as stream:
        assert await stream.statuses_until(id := await agent.submit("true")) == {id: WHOLE_RUN}
    reply = await agent.request("GET", "/remora/v1/events?after=7")
    assert (reply.status, "Last-Event-ID '7'" in reply.text) == (400, True)


async def test_the_client_rides_through_a_restart(agent):
    events = Client(agent.url, token=agent.token).events()
    assert (await asyncio.to_thread(next, events)).kind == "ready"
    await agent.run("true", submission_id="before")
    await agent.restart()
    await agent.run("true", submission_id="after")

    def read():
        jobs = (event.job for event in events if event.job)
        return [(job.id, job.status) for job in itertools.islice(jobs, 6)]

    assert await asyncio.to_thread(read) == [(i, s) for i in ("before", "after") for s in WHOLE_RUN]
    events.close()


async def test_peers_are_followed_only_for_a_consumer_and_resuming_loses_none(redis, start_agent):
    a, b = await start_nodes(redis, start_agent, "ab")

    def connections_to_b():
        port = int(b.url.rpartition(":")[2])
        return sum(c.raddr[1:] == (port,) for c in psutil.Process(a.pid).net_connections())

    assert not connections_to_b()
    async with subscribe(a) as stream:
        assert await stream.statuses_until(id := await b.submit("true")) == {id: WHOLE_RUN}
    await a.kill()
    await b.run("true", submission_id="while-away")
    [c] = await start_nodes(redis, start_agent, "c")
    await c.run("true", submission_id="on-a-new-node")
    await a.start()
    assert not connections_to_b()

    async with subscribe(a, stream.last_id) as stream:
        ids = ("while-away", "on-a-new-node")
        assert await stream.statuses_until(*ids) == dict.fromkeys(ids, WHOLE_RUN)
        held = await eventually(connections_to_b)
    await eventually(lambda: connections_to_b() < held)


async def test_a_silent_peer_is_named_and_what_it_lost_means_a_reset(redis, start_agent):
    a, b = await start_nodes(redis, start_agent, "ab")
    async with subscribe(a) as stream:
        await b.kill()
        assert await stream.until("missing") == {"nodes": {"b": "Its agent does not answer."}}
        await b.start()
        assert await stream.statuses_until(id := await b.submit("true")) == {id: WHOLE_RUN}

        await b.kill()
        # As if it had been busy for a long time where we could not reach it.
        with (
            contextlib.closing(sqlite3.connect(b.state_dir / "journal.sqlite")) as journal,
            journal,
        ):
            journal.execute("UPDATE job_state SET sequence = sequence + 20000")
        await b.start()
        assert "The node b no longer has" in (await stream.until("reset"))["reason"]

        await b.kill()
        assert (await a.cli("nodes", "forget", "b")).returncode == 0
        assert "The node b has left" in (await stream.until("reset"))["reason"]


async def test_order_holds_across_hand_overs_in_both_directions(redis, start_agent, tmp_path):
    options = {
        "plugins": write_plugins(tmp_path, placer=PLACER),
        "config": "[resources]\nenabled = false",
    }
    a, b = await start_nodes(redis, start_agent, "ab", **options)
    start = await current_event_id(b)
    for id, giver, taker in (("to-b", a, b), ("to-a", b, a)):
        to = (await taker.get("/remora/v1/status"))["id"]
        await giver.submit("true", submission_id=id, entrypoint_num_cpus=1, metadata={"to": to})
        await giver.wait_until(id, "SUCCEEDED")

    # Each agent now has the beginning of one job and the end of the other.
    async with subscribe(b, start) as stream:
        events = await stream.jobs_until("to-a", "to-b")

    assert {id: [(e["status"], e["node"]) for e in events[id]] for id in events} == {
        "to-b": list(zip(WHOLE_RUN, "abb", strict=True)),
        "to-a": list(zip(WHOLE_RUN, "baa", strict=True)),
    }
