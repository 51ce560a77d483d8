"""What becomes of pushes that a healthy Ray would not send, or would take long to."""

import asyncio
import os
import socket

import pytest
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Status
from grpclib.exceptions import GRPCError

from remora.testing import eventually
from remora_plugins.ray_metrics.opencensus import REPORT
from remora_plugins.ray_metrics.otlp import EXPORT
from support.plugins import write_plugins


def attributes(labels):
    """Encoded by hand, so that they can be any bytes."""

    def field(number, data):
        size = [len(data)] if len(data) < 128 else [len(data) & 127 | 128, len(data) >> 7]
        return bytes([number << 3 | 2, *size]) + data

    pairs = ((os.fsencode(key), os.fsencode(value)) for key, value in labels.items())
    return [field(1, key) + field(2, field(1, value)) for key, value in pairs]


def gauge(name, value, **labels):
    point = {"as_double": value, "attributes": attributes(labels)}
    return {"name": name.encode(), "description": b"A\\b\nc", "gauge": {"points": [point]}}


def counter(name, value, **labels):
    points = gauge(name, value, **labels)["gauge"]
    return {"name": name.encode(), "sum": {**points, "temporality": "DELTA", "monotonic": True}}


def histogram(name, bounds, counts, **labels):
    point = {"bounds": bounds, "counts": counts, "sum": 1.5, "attributes": attributes(labels)}
    return {"name": name.encode(), "histogram": {"points": [point], "temporality": "DELTA"}}


async def call(agent, method, message, token):
    async with Channel("127.0.0.1", agent.metrics_port) as channel:
        send = UnaryUnaryMethod(channel, *method)
        metadata = {"authorization": f"Bearer {token}"} if token else {}
        try:
            await send(method.request(**message), metadata=metadata)
        except GRPCError as error:
            return error.status
    return Status.OK


async def push(agent, *metrics, token=None):
    message = {"resources": [{"scopes": [{"metrics": metrics}]}]}
    return await call(agent, EXPORT, message, agent.token if token is None else token)


@pytest.fixture
def listening(start_agent, spare_port):
    async def start(settings="export_interval = 600", port=None):
        port = port or spare_port()
        agent = await start_agent(config=f"[ray_metrics]\nport = {port}\n{settings}")
        agent.metrics_port = port
        return agent

    return start


async def test_deltas_add_up_and_tasks_are_summed_over_workers(listening, scrape):
    agent = await listening()
    for worker in ("a", "b", "b"):
        await push(
            agent,
            *(gauge(name, 2, WorkerId=worker, State="RUNNING") for name in ("tasks", "depth")),
            *(counter(name, 3, WorkerId=worker) for name in ("sent", "task_retry_submissions")),
            histogram("wait", [1, 10], [1, 0, 2], WorkerId=worker),
        )
    halves = counter("started", 4)
    halves["sum"] = {"points": halves["sum"]["points"] * 2, "temporality": "CUMULATIVE"}
    await push(agent, halves)
    await push(agent, halves)

    taken = await scrape(agent)

    taken.assert_valid()
    assert (taken.values("ray_tasks"), taken.values("ray_depth")) == ([4], [2, 2])
    assert taken.values("ray_sent_total") == [3, 6]
    assert taken.values("ray_task_retry_submissions_total") == [9]
    assert taken.values("ray_wait_bucket", WorkerId="b") == [2, 2, 6]
    assert (taken.values("ray_wait_count"), taken.values("ray_wait_sum")) == ([3, 6], [1.5, 3])
    assert taken.values("ray_started") == [8]


async def test_a_bad_metric_costs_only_itself(listening, scrape):
    agent = await listening("export_interval = 600\nmax_series = 1000")
    odd = {"a-b": 'x"\n\\', "__name__": "\udcff", "9": "y", "": "z"}
    await push(
        agent,
        *(counter("flood", 1, request=str(number)) for number in range(5000)),
        gauge("odd.name", float("nan"), **odd),
        *(gauge("twice", 1, **labels) for labels in ({}, {"empty": ""})),
        histogram("wait", [1, float("inf")], [1, 2, 0]),
        gauge("wait_count", 9),
        gauge("wait", 9),
        histogram("bound", [1], [1, 0], le="mine"),
        histogram("short", [1, 2], [1]),
        gauge("long", 1, text="x" * 3000),
        gauge("sound", 7),
    )

    taken = await scrape(agent)

    taken.assert_valid()
    ours = {name for name in taken.families if name.startswith("ray_")}
    assert ours == {"ray_flood", "ray_odd_name", "ray_twice", "ray_wait", "ray_sound"}
    assert len(taken.values("ray_flood_total")) == 500
    assert taken.values("ray_odd_name", a_b='x"\n\\', _name__="\ufffd", _9="y", _="z")
    assert (taken.values("ray_wait_count"), taken.values("ray_sound")) == ([3], [7])
    assert taken.values("remora_ray_points_refused_total") == [4500 + 5]
    assert agent.output.count("series of ray_flood_total are left out") == 1


async def test_series_of_a_dead_worker_expire_and_a_quiet_counter_of_a_live_one_stays(
    listening, scrape
):
    agent = await listening("export_interval = 1")

    async def stay_alive():
        while True:
            await push(agent, gauge("alive", 1, WorkerId="live"))
            await asyncio.sleep(0.1)

    for worker in ("live", "dead"):
        await push(agent, counter("sent", 1, WorkerId=worker), gauge("once", 1, WorkerId=worker))
    pushing = asyncio.create_task(stay_alive())
    try:
        taken = await scrape(agent, lambda s: not s.values("ray_sent_total", WorkerId="dead"))
    finally:
        pushing.cancel()

    assert taken.values("ray_sent_total", WorkerId="live") == [1]
    assert not taken.values("ray_once")
    assert taken.values("remora_ray_series") == [1 + len(taken.values("ray_alive"))]


async def test_a_push_needs_the_token_unless_ray_is_too_old_to_have_one(listening, scrape):
    agent = await listening()
    old = {"metrics": [{"about": {"name": b"old"}, "series": [{"points": [{"count": 5}]}]}]}

    for token in ("", "another-token"):
        assert await push(agent, gauge("forged", 1), token=token) is Status.UNAUTHENTICATED
    assert await call(agent, REPORT, old, None) is Status.OK
    assert await push(agent, gauge("new", 1)) is Status.OK
    assert await call(agent, REPORT, old, None) is Status.UNAUTHENTICATED

    taken = await scrape(agent)
    names = ("ray_forged", "ray_old_total", "ray_new")
    assert [taken.values(name) for name in names] == [[], [5], [1]]
    assert "lacks the agent's token" in (await agent.plugin("ray_metrics"))["last_error"]
    assert "another-token" not in agent.output


async def test_a_huge_or_malformed_push_is_refused(listening):
    agent = await listening()
    malformed = {"name": b"x", "gauge": {"points": [{"attributes": [b"\x0a\xff"]}]}}

    assert await push(agent, {"description": bytes(33 * 2**20)}) is Status.RESOURCE_EXHAUSTED
    assert await push(agent, malformed) is Status.INVALID_ARGUMENT
    assert await push(agent, gauge("sound", 1)) is Status.OK
    assert "Traceback" not in agent.output


async def test_a_port_that_is_taken_is_left_alone_until_it_is_free(listening):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        agent = await listening("export_interval = 1", holder.getsockname()[1])

    await eventually(lambda: "Listening for Ray's metrics" in agent.output)

    assert await push(agent, gauge("sound", 1)) is Status.OK
    assert (await agent.plugin("ray_metrics"))["last_error"] is None


async def test_a_plugin_keeps_a_name_that_ray_has_too(start_agent, spare_port, scrape, tmp_path):
    source = """
        @hookimpl
        async def metrics():
            return [Metric("ray_depth", 7, "Mine."), Metric("other", 1, "Mine too.")]
    """
    port, plugins = spare_port(), write_plugins(tmp_path, older=source)
    agent = await start_agent(config=f"[ray_metrics]\nport = {port}", plugins=plugins)
    agent.metrics_port = port
    await push(agent, gauge("depth", 2), gauge("width", 3))

    taken = await scrape(agent)

    assert [taken.values(name) for name in ("ray_depth", "other", "ray_width")] == [[7], [1], [3]]
