"""Real hangs on two nodes. Jobs run on the head's agent, and the other agent is asked."""

import json
import os
import re
import signal

import pytest

from support.commands import in_background
from support.drivers import entrypoint
from support.fleet import start_fleet
from support.jobs import wait_for_output
from support.ray import Ray, ray_variables

NODES = ("head", "second")


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools")
    (tools / "conda").write_text(f"#!/bin/sh\nwhile [ -d {tools} ]; do sleep 1; done\n")
    (tools / "conda").chmod(0o755)
    # Ray would take 15 s to mark an ended driver's tasks as failed.
    with Ray(tools=tools, env={"RAY_gcs_mark_task_failed_on_job_done_delay_ms": "2000"}) as ray:
        ray.start_head("--num-cpus=0", '--resources={"lock": 1, "lane": 1}')
        ray.add_node("second", "--num-cpus=1", '--resources={"second": 100}', "--labels=zone=west")
        yield ray


@pytest.fixture
async def agents(ray, start_agent, hasty):
    return await start_fleet(ray, start_agent, NODES, env=hasty)


@pytest.fixture
def inspections(agents, inspections_of):
    return inspections_of(agents[1])


@pytest.fixture
def submit(agents, program):
    return lambda script, **fields: agents[0].submit(entrypoint(program(script)), **fields)


def reasons(found):
    return {wait["name"]: wait["reason"] for wait in found["waiting"]}


async def test_what_no_node_can_give_is_named_with_all_that_it_holds_up(submit, inspections):
    id = await submit("""
data = load.options(num_gpus=1).remote()
last = train.options(name="evaluate\\x1b[2J").remote(train.remote(data))
ping = Model.options(resources={"TPU": 4}, memory=2**20).remote().ping.remote()
others = [
    train.options(name="big", num_cpus=8).remote(),
    train.options(name="mixed", num_cpus=1, resources={"lock": 1}).remote(),
    train.options(name="far", label_selector={"zone": "in(east,north)"}).remote(),
    train.options(name="misplaced", label_selector={"zone": "!west"}, num_cpus=1).remote(),
]
many = placement_group([{"CPU": 1}] * 3, name="many")
spread = placement_group([{"second": 1}] * 3, "STRICT_SPREAD", name="spread")
inside = train.options(name="inside", scheduling_strategy=In(many)).remote()
ray.get(last)
""")

    found = await inspections.whole(id, lambda found: len(found["waiting"]) == 12)

    assert reasons(found) == {
        "load": "1 GPU, which no node has",
        "train": "arguments that depend on 'load'",
        "evaluate\x1b[2J": "arguments that depend on 'load'",
        "Model": "4 TPU, which no node has",
        "Model.ping": "the actor 'Model' to start",
        "big": "8 CPU, and no node has over 1 CPU",
        "mixed": "1 CPU and 1 lock, which no node has together",
        "far": "a node with the labels zone=in(east,north), which no node has",
        "misplaced": "1 CPU, which no node with the labels zone=!west has",
        "many": "3 CPU in all, and the cluster has only 1 CPU",
        "spread": "3 nodes, and the cluster has 2",
        "inside": "the placement group 'many'",
    }
    printed = (await inspections.agent.cli("job", "inspect", id)).stdout
    assert "\x1b" not in printed
    assert "4 TPU, 1.0 MiB of memory" in printed
    assert printed.splitlines()[-1] == (
        "Likely cause: The task 'load' waits for 1 GPU, which no node has, "
        "and that holds up 'evaluate\\x1b[2J' and 'train'."
    )


async def test_what_the_autoscaler_is_adding_is_not_infeasible(submit, inspections, tmp_path):
    id = await submit(f"""
from ray.core.generated.autoscaler_pb2 import AutoscalingState

def report(version, **state):
    # As Ray's autoscaler does. The GCS keeps the report with the highest version.
    state = AutoscalingState(autoscaler_state_version=version, **state)
    ray._private.worker.global_worker.gcs_client.report_autoscaling_state(state.SerializeToString())

report(10**9, pending_instances=[dict(ray_node_type_name="gpu")])
data = load.options(num_gpus=1).remote()
while not os.path.exists("{tmp_path}/given-up"):
    time.sleep(0.1)
report(10**9 + 1)
ray.get(data)
""")
    try:
        found = await inspections.saying(id, "no node has yet; the autoscaler is adding nodes.")
    finally:
        (tmp_path / "given-up").touch()
        await inspections.saying(id, "waits for 1 GPU, which no node has.")

    assert found["cause"] == "autoscaler"


async def test_held_resources_are_traced_to_their_holder(ray, submit, inspections, program):
    id = await submit("""
model = Model.options(num_cpus=1).remote()
ray.get(model.ping.remote())
ray.get(train.options(num_cpus=1).remote())
""")
    found = await inspections.saying(id, "'train' waits for 1 CPU, held by the idle actor 'Model'.")
    [actors] = found["actors"]
    assert (actors["name"], actors["state"], actors["resources"]) == ("Model", "ALIVE", {"CPU": 1})
    assert ("worker", "second") in [(p["role"], p["node"]) for p in found["processes"]]

    script = program("""
print(ray.get_runtime_context().get_job_id(), flush=True)
ray.get(placement_group([{"CPU": 1}], name="gang").ready())
""")
    env = ray_variables(ray.environment, RAY_ADDRESS=ray.address)
    async with in_background([ray.python, "-c", script], env) as driver:
        plain = (await driver.stdout.readline()).decode().strip()
        held = f"group 'gang' waits for 1 CPU, held by the actor 'Model' of the job {id!r}"
        found = await inspections.saying(plain, held)

    assert [(p["role"], p["pid"]) for p in found["processes"]] == [("driver", driver.pid)]
    assert (await inspections.now(found["drivers"][0]))["id"] == plain


async def test_a_long_call_and_endless_retries_are_found(submit, inspections):
    queued = await submit("""
model = Model.remote()
model.fit.remote()
ray.get([model.ping.remote() for _ in range(3)])
""")
    retried = await submit("""
@ray.remote(num_cpus=0, max_retries=-1, retry_exceptions=True)
def flaky():
    time.sleep(0.1)
    raise ValueError("no " + os.environ["KEY"])

ray.get(flaky.remote())
""", runtime_env={"env_vars": {"KEY": "hush"}})  # fmt: skip

    found = await inspections.saying(queued, "3 tasks 'Model.ping' wait for the call 'Model.fit'")
    assert [task["name"] for task in found["running"]] == ["Model.fit"]
    assert (found["cause"], "`remora job stack" in found["conclusion"]) == ("actor_busy", True)

    found = await inspections.saying(retried, "last with ValueError, and Ray keeps retrying it.")
    [failure] = found["failures"]
    assert failure["count"] >= 3
    assert failure["message"].endswith("ValueError: no hush")
    browser = inspections.agent.auth | {"User-Agent": "Mozilla/5.0"}
    assert "hush" not in json.dumps(await inspections.now(retried, headers=browser))


async def test_a_deadlock_and_a_breakpoint_are_named(submit, inspections):
    deadlocked = await submit("""
@ray.remote(num_cpus=0)
class Peer:
    def ask(self, other):
        ray.get(other.answer.remote())

    def answer(self):
        pass

    def relay(self, other, me):
        ray.get(other.ask.remote(me))

near, far = Peer.remote(), Peer.options(resources={"second": 1}).remote()
ray.get(near.relay.remote(far, near))
""")
    paused = await submit("""
@ray.remote(num_cpus=0)
def step():
    import sys, types
    # Ray's side of a breakpoint is real. debugpy is not installed, and nobody attaches.
    sys.modules["debugpy"] = types.SimpleNamespace(
        __version__="1.8.0", listen=lambda at: (at[0], 5678), wait_for_client=signal.pause
    )
    breakpoint()

ray.get(step.remote())
""")

    found = await inspections.saying(deadlocked, "Calls to actors are in a deadlock")
    assert found["cause"] == "deadlock"
    assert re.search(r"'Peer.ask',? (which )?waits for 'Peer.answer'", found["conclusion"])
    assert re.search(
        r"'Peer.answer', which is queued behind ('Peer.relay'|the first)", found["conclusion"]
    )
    assert [(a["count"], a["resources"]) for a in found["actors"]] == [(1, {}), (1, {"second": 1})]

    found = await inspections.saying(paused, "'step' waits for a debugger at 127.0.0.1:5678.")
    assert found["cause"] == "breakpoint"


async def test_a_failed_job_shows_its_own_errors_first_and_by_their_class(
    submit, inspections, tmp_path
):
    id = await submit(f"""
@ray.remote(num_cpus=0)
def parse(text):
    raise ValueError(text)

model = Model.remote()
ray.get(model.ping.remote())
unfinished = [model.fit.remote(), load.remote(), train.options(num_gpus=1).remote()]
ray.wait([parse.options(name="verbose").remote("bad rows:\\n" + "hush\\n" * 600)])
short = parse.remote("bad row")
while not os.path.exists("{tmp_path}/go"):
    time.sleep(0.1)
ray.get(short)
""")
    await inspections.whole(id, lambda found: len(found["failures"]) == len(found["running"]) == 2)

    (tmp_path / "go").touch()

    found = await inspections.whole(id, lambda found: len(found["failures"]) == 5)

    errors = [(failure["name"], failure["error"]) for failure in found["failures"]]
    # Ray has kept too little of the long error to tell its class.
    assert errors[:2] == [("parse", "ValueError"), ("verbose", "TASK_EXECUTION_EXCEPTION")]
    ended = dict.fromkeys(("Model.fit", "load", "train"), "DRIVER_EXITED")
    assert dict(errors[2:]) == ended, found["failures"][2:]


async def test_an_install_is_not_mistaken_for_a_full_store(submit, inspections):
    installing = await submit("""
ray.get(train.options(runtime_env={"conda": {"dependencies": ["zlib"]}}).remote())
""")
    crowded = await submit("""
blocks = [ray.put(b"x" * 45_000_000) for _ in range(2)]
ray.get([load.options(resources={"second": 1}).remote(block) for block in blocks])
""")

    await inspections.saying(installing, "'train' waits for Ray to install its runtime_env on")
    found = await inspections.saying(crowded, "waits for room in the full object store on 'second'")

    stores = {store["node"]: store for store in found["object_stores"]}
    assert stores["head"]["job_objects"] == 2
    assert stores["head"]["job_bytes"] == pytest.approx(90_000_000, rel=0.01)
    assert stores["second"]["used_bytes"] > 45_000_000


async def test_a_worker_that_is_starting_stopped_or_asleep_is_told_apart(
    submit, inspections, tmp_path
):
    slow = f'until [ -e {tmp_path}/go ]; do sleep 0.1; done; exec python "$@"'
    (tmp_path / "slow").write_text(slow)
    id = await submit(f"""
options = {{"resources": {{"second": 1}}, "runtime_env": {{"py_executable": "sh {tmp_path}/slow"}}}}
ray.get(load.options(**options).remote())
""")
    await inspections.saying(id, "waits for a worker on 'second' to get its runtime_env and start")

    (tmp_path / "go").touch()
    found = await inspections.saying(id, "and uses no CPU; `remora job stack")
    [task] = found["running"]
    assert (task["name"], task["node"]) == ("load", "second")

    os.kill(task["pid"], signal.SIGSTOP)
    try:
        found = await inspections.now(id)
    finally:
        os.kill(task["pid"], signal.SIGCONT)
    assert f"The worker {task['pid']} ('ray::load') on 'second' is stopped" in found["conclusion"]
    assert any("'second'" in sentence for sentence in found["missing"])


async def test_a_large_busy_job_has_true_counts_and_names_the_task_that_loops(
    agents, submit, inspections
):
    id = await submit("""
@ray.remote(num_cpus=0, resources={"lane": 1})
def crunch():
    print("crunching", flush=True)
    while True:
        pass

steps = [crunch.remote() for _ in range(4500)]
ray.get([train.remote(step) for step in steps[:2500]])
""")
    await wait_for_output(agents[0], id, "crunching")

    # Ray's events reach the GCS in batches, and not in the order of the tasks.
    def counted(found):
        states = {row["name"]: row["states"] for row in found["tasks"]}
        whole = states == {
            "crunch": {"RUNNING": 1, "PENDING_NODE_ASSIGNMENT": 4499},
            "train": {"PENDING_ARGS_AVAIL": 2500},
        }
        return whole and found["cause"] == "spinning_task" and len(found["missing"]) == 1

    found = await inspections.until(id, counted)

    assert reasons(found)["crunch"] == "1 lane, held by the task 'crunch'"
    [cut] = found["missing"]
    assert "tasks were only counted" in cut
    assert found["conclusion"].startswith("The task 'crunch' on 'head' has run for")


async def test_what_is_missing_is_said_and_the_rest_is_shown(ray, agents, inspections, program):
    head = agents[0]
    # Or a heartbeat may time out first, and the conclusion would call the GCS "the store".
    head.config = 'store_timeout = "60s"'
    await head.restart()
    first = entrypoint(program("ray.get(Model.remote().ping.remote())"))
    id = await head.submit(f"{first}\n{entrypoint(program('time.sleep(3600)'))}")
    found = await inspections.saying(id, "The driver sleeps or waits outside Ray, with no output")
    assert len(found["drivers"]) == 2

    ray.freeze()
    try:
        found = await inspections.now(id)
    finally:
        ray.thaw()
    assert found["conclusion"] == f"The GCS at {ray.address} does not answer in time."
    assert [process["imports_ray"] for process in found["processes"]] == [False, True]

    # Like an agent of an older release, this one has no such routes.
    head.config = "[inspect]\nenabled = false"
    await head.restart()
    found = await inspections.until(
        id, lambda found: "older release" in str(found["missing"]) and found["tasks"]
    )
    assert {"name": "Model.ping", "states": {"FINISHED": 1}} in found["tasks"]
    assert (found["processes"], found["cause"]) == ([], None)


async def test_a_passed_on_reservation_is_named_for_the_job_that_has_it(
    agents, submit, inspections
):
    lane = {"entrypoint_resources": {"lane": 1}}
    first = await agents[0].submit("sleep 3600", **lane)
    await agents[0].wait_until(first, "RUNNING")
    second = await agents[0].submit("sleep 3600", submission_id="second-holder", **lane)
    await agents[0].stop(first)
    await agents[0].wait_until(second, "RUNNING")

    id = await submit('ray.get(train.options(resources={"lane": 1}).remote())')

    await inspections.saying(id, "entrypoint of the job 'second-holder'")
    await agents[0].stop(second)
    await agents[0].wait_until(id, "SUCCEEDED")
