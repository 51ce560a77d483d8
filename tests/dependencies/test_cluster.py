"""Jobs that wait for those of other agents, and get their files."""

import asyncio
import json

import pytest

from remora.testing import eventually
from support.arrays import submit_array
from support.dependencies import output_of, submit_after
from support.fleet import PLACER, answers, published, start_fleet, states, stored
from support.jobs import record, wait_for_message, wait_for_output, wait_until_gone
from support.plugins import write_plugins
from support.processes import until_exists

COUNTER = """
from remora_plugins.cluster.following import Following
lookups, look_up = [], Following._look_up

async def counted(self, job):
    found = await look_up(self, job)
    lookups.append(job.id)
    return found

Following._look_up = counted
sys.modules[Following.__module__]._RECHECK_SECONDS = 0.001

@table.get("/lookups")
async def show(agent, request):
    return lookups
"""


@pytest.fixture
async def pair(redis, start_agent, tmp_path):
    plugins = write_plugins(tmp_path, placer=PLACER, counter=COUNTER)
    config = "[resources]\nenabled = false"
    return await start_fleet(redis, start_agent, "ab", plugins=plugins, config=config)


async def test_files_reach_another_node_and_a_job_that_is_handed_over(pair, tmp_path):
    a, b = pair
    make = (
        "mkdir -p d/empty; seq 500000 > d/big; printf 'echo hi' > $(printf 'caf\\351'); chmod +x c*"
    )
    await a.submit(f"{make}; ln -s d/big in; ln -s /etc out", submission_id="first")
    await submit_array(a, "0-1", "echo $REMORA_ARRAY_INDEX > part", id="parts")
    read = 'cd "$REMORA_AFTER_DIR"; cat parts/*/part; cd first; ./c*; wc -l < in; ls d'
    await submit_after(a, "second", "first,parts", read, entrypoint_num_cpus=1)

    *notes, zero, one, hi, lines, big, empty = (await output_of(b, "second")).splitlines()

    assert (await record(a, "second"))["node"] == "b"
    assert (zero, one, hi, lines, big, empty) == ("0", "1", "hi", "500000", "big", "empty")
    assert "Copying files from 'a'." in notes
    assert "The file 'out' of 'first' is left out. It is a link that leads outside." in notes


async def test_a_job_is_followed_through_a_hand_over_without_polling(pair, tmp_path):
    a, b = pair
    await a.submit(until_exists(tmp_path / "gate"), submission_id="first")
    await submit_after(a, "moves", "first", "echo x > result", entrypoint_num_cpus=1)
    await submit_after(b, "last", "moves", 'cat "$REMORA_AFTER_DIR"/moves/result')
    await eventually(lambda: b.get("/lookups"))
    for _ in range(3):
        await a.run("true")
    assert await b.get("/lookups") == ["moves"]
    (tmp_path / "gate").touch()

    assert await output_of(a, "last") == "x\n"


async def test_an_outage_is_no_failure_and_a_forgotten_node_is(pair, redis, tmp_path):
    a, b = pair
    await a.submit(f"{until_exists(tmp_path / 'gate')}; echo x > result", submission_id="first")
    await a.submit("sleep 600", submission_id="lost")
    await a.run("echo y > result", submission_id="done")
    await asyncio.gather(published(redis, "lost", "RUNNING"), published(redis, "done", "SUCCEEDED"))
    await submit_after(b, "second", "first", 'cat "$REMORA_AFTER_DIR"/first/result')
    await submit_after(b, "never", "lost")
    await a.kill()
    await submit_after(b, "reader", "done", 'cat "$REMORA_AFTER_DIR"/done/result')
    await wait_for_output(b, "reader", "Waiting for the files of 'done'.")
    await b.restart()
    await wait_for_message(b, "second", "waits for 'first'")
    (tmp_path / "gate").touch()
    await a.start()

    assert (await output_of(b, "second")).endswith("\nx\n")
    assert (await output_of(b, "reader")).endswith("\ny\n")
    assert (await b.job("never"))["status"] == "PENDING"

    await a.kill()

    async def forgotten():
        return (await b.request("DELETE", "/remora/v1/nodes/a")).status == 200

    await eventually(forgotten)
    assert "a" not in await states(b)
    assert "lost: The agent on 'a'" in (await b.wait_until("never", "FAILED"))["message"]


async def test_a_job_that_ends_and_is_dropped_while_we_are_down_strands_nobody(pair, tmp_path):
    a, b = pair
    dropped = {"remora/delete-after-seconds": "0"}
    await a.submit(until_exists(tmp_path / "gate"), submission_id="first", metadata=dropped)
    await submit_after(b, "second", "first", keys={"after-files": "false"})
    await b.kill()
    (tmp_path / "gate").touch()
    await wait_until_gone(a, "first")
    await a.submit("false", submission_id="first")
    await b.start()

    assert await output_of(b, "second") == "ran\n"


async def test_a_job_is_not_handed_to_an_agent_that_would_run_it_without_its_files(pair):
    a, b = pair
    b.env["REMORA_DEPENDENCIES_ENABLED"] = "false"
    await b.restart()
    await a.run("true", submission_id="first")

    await submit_after(a, "second", "first", entrypoint_num_cpus=1)

    await eventually(lambda: "needs the plugin 'dependencies'" in a.output)
    assert (await record(b, "second"))["node"] == "a"


async def lose_the_store(redis, b):
    redis.call("FLUSHALL")
    await answers(b, "/api/jobs/done", 404)


async def leave_a_copy_from_before_its_end(redis, b):
    [(key, job)] = [(k, job) for k, job in stored(redis, "job/").items() if job["id"] == "done"]
    earlier = job | {"status": "RUNNING", "files": None, "end_time": None}
    redis.call("HSET", "remora:1:values", key, json.dumps(earlier))


@pytest.mark.parametrize("mislead", [lose_the_store, leave_a_copy_from_before_its_end])
async def test_a_silent_agents_files_are_waited_for_whatever_the_store_says(
    pair, redis, tmp_path, mislead
):
    a, b = pair
    await a.run("echo x > result", submission_id="done")
    await published(redis, "done", "SUCCEEDED")
    await b.submit(until_exists(tmp_path / "gate"), submission_id="slow")
    await submit_after(b, "reader", "done,slow", 'cat "$REMORA_AFTER_DIR"/done/result')
    await a.kill()
    await mislead(redis, b)
    (tmp_path / "gate").touch()

    await wait_for_output(b, "reader", "Waiting for the files of 'done'.")
    await a.start()
    assert (await output_of(b, "reader")).endswith("\nx\n")


async def test_elements_that_a_new_store_lacks_are_waited_for_and_deleted_ones_are_not(
    pair, redis, tmp_path
):
    a, b = pair
    await submit_array(a, "0-2", "echo $REMORA_ARRAY_INDEX > part", entrypoint_num_cpus=1)
    await a.wait_until("a", "SUCCEEDED")
    await a.submit(until_exists(tmp_path / "gate"), submission_id="slow")
    await submit_after(a, "reader", "a,slow", 'cat "$REMORA_AFTER_DIR"/a/*/part')
    assert (await a.request("DELETE", "/api/jobs/a_2")).status == 200
    await b.kill()
    redis.call("FLUSHALL")

    async def only_a_is_known():
        reply = await a.request("GET", "/remora/v1/nodes")
        return reply.status == 200 and [node["name"] for node in reply.json()] == ["a"]

    await eventually(only_a_is_known)
    (tmp_path / "gate").touch()

    await wait_for_output(a, "reader", "Waiting for the files of 'a'.")
    await b.start()
    output = await output_of(a, "reader")
    assert output.endswith("\nAt least 1 elements of 'a' have been deleted.\n0\n1\n")
