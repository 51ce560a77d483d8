"""The helper under the node's Ray: its life, and its failures."""

import ast
import asyncio
import contextlib
import sys
from pathlib import Path

import psutil
import pytest

import remora_plugins
from remora.testing import eventually
from support.reservations import bridge_of

CALLER = {"caller": Path(__file__).with_name("caller_plugin.py")}


@pytest.fixture
def start(minimal_ray, start_agent):
    return lambda *flags, **env: minimal_ray.start_agent(
        start_agent, *flags, plugins=CALLER, env=env
    )


async def call(agent, function, timeout=100, **arguments):
    return await agent.request("POST", f"/call/{function}", json={"timeout": timeout, **arguments})


async def result(agent, function, **arguments):
    return (await call(agent, function, **arguments)).json()[0]


async def begin_waiting(agent, gate):
    waiting = asyncio.create_task(call(agent, "wait_for", path=str(gate)))
    await eventually(Path(f"{gate}.waiting").exists)
    return waiting


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


async def test_one_bridge_starts_on_demand_and_serves_every_call(start, minimal_ray, tmp_path):
    agent = await start()
    await agent.run("true")
    assert bridge_of(agent) is None

    answers = await asyncio.gather(*(result(agent, "whereabouts") for _ in range(5)))
    expected = {"python": str(minimal_ray.python), "namespace": "_ray_internal_remora"}
    assert answers == [{**expected, "pid": bridge_of(agent).pid}] * 5
    assert [job["type"] for job in await agent.get("/api/jobs/")] == ["SUBMISSION"]

    slow = await begin_waiting(agent, tmp_path / "gate")
    large = {"text": "é\n" * 50_000}
    assert await result(agent, "echo", value=large) == large
    assert await result(agent, "not_a_number") == {"mean": None}
    assert not any("remora_plugins" in entry for entry in await result(agent, "worker_path"))
    statuses = {
        "ValueError": 400,
        "ImportError": 501,
        "TimeoutError": 503,
        "KeyError": 500,
        "SystemExit": 500,
    }
    for kind, status in statuses.items():
        reply = await call(agent, "fail", kind=kind)
        assert (reply.status, "no luck" in reply.text) == (status, True)
    (tmp_path / "gate").touch()
    assert (await slow).status == 200


async def test_bridge_exits_when_idle_but_not_during_a_call(start, tmp_path):
    agent = await start(REMORA_BRIDGE_IDLE_TIMEOUT="200ms")
    slow = await begin_waiting(agent, tmp_path / "gate")
    first = bridge_of(agent)
    await agent.run("sleep 0.5")
    (tmp_path / "gate").touch()
    assert (await slow).status == 200

    await eventually(lambda: not first.is_running())
    assert (await agent.plugin("bridge"))["last_error"] is None
    assert await result(agent, "echo", value=1) == 1


async def test_killed_or_frozen_bridge_is_replaced_and_dies_with_the_agent(start, tmp_path):
    agent = await start()
    slow = await begin_waiting(agent, tmp_path / "gate")
    bridge_of(agent).kill()
    assert ((await slow).status, "ended unexpectedly" in (await slow).text) == (503, True)

    frozen = psutil.Process((await result(agent, "whereabouts"))["pid"])
    frozen.suspend()
    reply = await call(agent, "echo", timeout=0.5, value=1)
    assert (reply.status, "did not finish echo within 0.5 s" in reply.text) == (503, True)
    await eventually(lambda: is_gone(frozen))
    await agent.run("true")

    last = psutil.Process((await result(agent, "whereabouts"))["pid"])
    last.suspend()
    await agent.kill()
    await eventually(lambda: is_gone(last))


async def test_interpreter_without_ray_is_named(start):
    agent = await start("--ray-python", sys.executable)

    reply = await call(agent, "whereabouts")
    assert (reply.status, f"{sys.executable} cannot import Ray" in reply.text) == (501, True)
    job = await agent.wait_until(await agent.submit("true", entrypoint_num_cpus=1), "FAILED")
    assert "cannot import Ray" in job["message"]


async def test_interpreter_that_hangs_is_given_up_on(start, tmp_path):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\nsleep 600 &\necho $! >{tmp_path}/pid\nwait\n")
    python.chmod(0o755)
    agent = await start("--ray-python", str(python), REMORA_BRIDGE_START_TIMEOUT="1s")

    reply = await call(agent, "whereabouts")

    assert (reply.status, "did not connect to Ray within 1 s" in reply.text) == (503, True)
    assert "bridge/helper.log" in reply.text
    await eventually(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())))


async def test_without_a_cluster_a_call_is_refused(start_agent):
    reply = await call(await start_agent(plugins=CALLER), "whereabouts")

    assert (reply.status, "--gcs-address" in reply.text) == (501, True)


def test_scripts_suit_python_3_8_and_need_no_remora():
    plugins = Path(remora_plugins.__file__).parent
    scripts = [plugins / "bridge/helper.py", *plugins.glob("*/in_ray.py")]
    assert len(scripts) >= 3
    for script in scripts:
        nodes = list(ast.walk(ast.parse(script.read_text(), feature_version=(3, 8))))
        modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        modules += [a.name for node in nodes if isinstance(node, ast.Import) for a in node.names]
        assert {name.split(".")[0] for name in modules} <= {"ray", *sys.stdlib_module_names}
