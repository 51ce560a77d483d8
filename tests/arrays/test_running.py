"""An array on one agent, over HTTP."""

import asyncio

from remora.testing import eventually
from support.arrays import counts, elements, numbers_in, submit_array, wait_for_counts
from support.fleet import listed, try_submit
from support.jobs import follow, frames_of, in_journal, record, wait_for_message, wait_until_gone
from support.packages import package_name, zip_of
from support.plugins import assert_the_rest_serves, write_plugins
from support.processes import until_exists


async def try_array(agent, spec, **fields):
    body = {"entrypoint": "true", "metadata": {"remora/array": spec}, **fields}
    return await agent.request("POST", "/api/jobs/", json=body)


async def test_each_element_is_a_job_and_the_array_sums_them_up(agent):
    entrypoint = (
        "echo $REMORA_JOB_ID $REMORA_ARRAY_INDEX $REMORA_ARRAY_COUNT $WORD; touch mine; "
        "case $REMORA_ARRAY_INDEX/$REMORA_JOB_ATTEMPT in 3/1|5/*) exit 7; esac"
    )
    options = {"keys": {"backoff-limit": "1"}, "runtime_env": {"env_vars": {"WORD": "hi"}}}
    await submit_array(agent, "1-5:2,20", entrypoint, **options)

    log = "".join(await frames_of(agent, "a"))

    array, found = await agent.job("a"), await elements(agent)
    assert (array["status"], array["error_type"]) == ("FAILED", "JOB_ARRAY_ELEMENT_FAILED")
    assert array["message"].startswith("4 elements: 3 succeeded, 1 failed.\nFailed indices: 5\n")
    assert "a_5 5 4 hi" in array["message"]
    assert "a_5 failed. The entrypoint failed with exit code 7.\n" in log
    assert "a_20 succeeded.\n" in log
    assert log.endswith(array["message"] + "\n")
    assert {index: job["attempt"] for index, job in found.items()} == {1: 1, 3: 2, 5: 2, 20: 1}
    assert len({job["directory"] for job in found.values()}) == 4
    assert await agent.logs("a_20") == "a_20 20 4 hi\n"
    page = await agent.get("/remora/v1/jobs")
    assert [job["id"] for job in page["jobs"]] == ["a", "a_20", "a_5", "a_3", "a_1"]

    assert (await agent.request("DELETE", "/api/jobs/a")).json() == {"deleted": True}
    assert await listed(agent) == []
    assert in_journal(agent, "SELECT * FROM array_elements") == []
    await eventually(lambda: not [*agent.state_dir.glob("logs/*"), *agent.state_dir.glob("work/*")])
    await assert_the_rest_serves(agent)


async def test_elements_are_made_in_a_window_and_answer_before_that(agent, tmp_path):
    entrypoint = f"echo ran; {until_exists(tmp_path / 'gate$REMORA_ARRAY_INDEX')}"
    await submit_array(agent, "0-99999%2", entrypoint)
    await wait_for_counts(agent, running=2)
    await agent.wait_until("a", "RUNNING")
    assert sorted(await elements(agent)) == [0, 1]
    assert (await agent.get("/remora/v1/drain"))["running"] == 2

    assert ((await agent.job("a_99999"))["status"], await agent.logs("a_99999")) == ("PENDING", "")
    assert (await agent.request("GET", "/api/jobs/a_100000")).status == 404
    assert (await agent.request("DELETE", "/api/jobs/a_9")).status == 409
    assert (await try_submit(agent, "a_9")).headers["X-Remora-Error"] == "duplicate_id"
    assert [await agent.stop("a_2"), await agent.stop("a_2")] == [True, False]
    async with follow(agent, "a_3") as third, follow(agent, "a_500") as never:
        waiting = asyncio.ensure_future(agent.get("/remora/v1/jobs/a_501?wait=60"))
        for index in (3, 0):
            (tmp_path / f"gate{index}").touch()
        assert [message.data async for message in third] == ["ran\n"]
        await wait_for_counts(agent, running=2, succeeded=2, stopped=1)
        assert (await agent.request("DELETE", "/api/jobs/a")).status == 409

        assert await agent.stop("a")
        assert [message async for message in never] == []
    assert (await waiting)["status"] == "STOPPED"
    array = await agent.wait_until("a", "STOPPED")
    assert array["message"] == "100,000 elements: 2 succeeded, 99,998 stopped."
    statuses = {index: job["status"] for index, job in (await elements(agent)).items()}
    assert statuses == {0: "SUCCEEDED", 1: "STOPPED", 3: "SUCCEEDED", 4: "STOPPED"}
    assert len([*agent.state_dir.glob("logs/*")]) == 5


async def test_there_is_a_default_limit_and_the_deadline_is_the_whole_arrays(start_agent):
    agent = await start_agent(config="[arrays]\ndefault_limit = 3")
    await submit_array(agent, "0-9", "sleep 600", keys={"active-deadline-seconds": "1.5"})

    array = await agent.wait_until("a", "FAILED")

    assert len(await elements(agent)) <= 3
    assert await counts(agent) == {"failed": 10}
    for job in (array, await agent.job("a_0"), await agent.job("a_9")):
        assert (job["status"], job["error_type"]) == ("FAILED", "JOB_DEADLINE_EXCEEDED")


async def test_a_full_queue_and_a_drain_only_delay_elements(start_agent, tmp_path):
    agent = await start_agent("--max-running-jobs", "1", config="[jobs]\nmax_queued = 1")
    ran = tmp_path / "ran"
    await agent.submit(until_exists(tmp_path / "gate"), submission_id="first")
    await submit_array(agent, "0-19", f"echo $REMORA_ARRAY_INDEX >> {ran}")
    assert (await wait_for_message(agent, "a", "queue is full"))["status"] == "PENDING"

    await agent.request("PUT", "/remora/v1/drain")
    (tmp_path / "gate").touch()
    await wait_for_message(agent, "a", "drained")
    await agent.wait_until("first", "SUCCEEDED")

    async def nothing_runs():  # A job gives up its slot just after its end is recorded.
        return (await agent.get("/remora/v1/drain"))["running"] == 0

    await eventually(nothing_runs)
    await agent.request("DELETE", "/remora/v1/drain")

    await agent.wait_until("a", "SUCCEEDED")
    assert ran.read_text().split() == [str(index) for index in range(20)]


async def test_bad_arrays_are_refused_at_once(agent):
    await agent.submit("true", submission_id="taken_7")
    refusals = {
        "the limit is 100,000": await try_array(agent, "1-4000000000"),
        "'1-x' is not an index": await try_array(agent, "1-x"),
        "longer than 256": await try_array(agent, "0-10", submission_id="x" * 254),
        "does not exist": await try_array(agent, "1", runtime_env={"working_dir": "gcs://no.zip"}),
    }

    for cause, reply in refusals.items():
        assert (reply.status, cause in reply.text) == (400, True), reply.text
    assert "taken_7 already exists" in (await try_array(agent, "5-9", submission_id="taken")).text
    assert [id for id, _ in await listed(agent)] == ["taken_7"]
    assert (await try_array(agent, "8-9", submission_id="taken")).status == 200


async def test_an_element_that_a_plugin_refuses_fails_alone(start_agent, tmp_path):
    picky = """
    @hookimpl
    async def accept_job(job):
        if job.id == "a_1":
            raise BadRequest("Not that one.")
    """
    agent = await start_agent(plugins=write_plugins(tmp_path, picky=picky))
    await submit_array(agent, "0-2")

    array = await agent.wait_until("a", "FAILED")

    assert "a_1: The job could not start. Not that one." in array["message"]
    assert await counts(agent) == {"succeeded": 2, "failed": 1}
    assert "Not that one." in (await agent.wait_until("a_1", "FAILED"))["message"]


async def test_the_upload_stays_until_the_last_element_has_it(start_agent, tmp_path):
    agent = await start_agent(config="[runtime_env]\nreference_expiry = 1\ncache_size = 1")
    content = zip_of({"data": "uploaded\n"})
    name = package_name(content)
    await agent.request("PUT", f"/api/packages/gcs/{name}", data=content)
    runtime_env = {"working_dir": f"gcs://{name}"}
    entrypoint = f"cat data; {until_exists(tmp_path / 'gate')}"
    await submit_array(agent, "0-1%1", entrypoint, runtime_env=runtime_env)
    await agent.request("PUT", "/api/packages/gcs/unused.zip", data=content)
    await agent.wait_until("a_0", "RUNNING")
    await agent.request("PUT", "/remora/v1/drain")
    (tmp_path / "gate").touch()
    await agent.wait_until("a_0", "SUCCEEDED")

    async def stored():
        packages = (await agent.get("/remora/v1/snapshot?sections=packages"))["packages"]
        return {each["uri"]: each["jobs"] for each in packages}

    async def only_the_arrays_is_left():
        return await stored() == {f"gcs://{name}": ["a"]}

    await eventually(only_the_arrays_is_left)
    await agent.request("DELETE", "/remora/v1/drain")
    await agent.wait_until("a", "SUCCEEDED")
    assert await agent.logs("a_1") == "uploaded\n"


async def test_kills_repeat_and_lose_no_element_though_each_is_deleted(start_agent, tmp_path):
    agent, ran = await start_agent(), tmp_path / "ran"
    entrypoint = (
        f"echo $REMORA_ARRAY_INDEX >> {ran}; "
        f"[ $REMORA_ARRAY_INDEX != 199 ] || {until_exists(tmp_path / 'gate')}; "
        "[ $((REMORA_ARRAY_INDEX % 50)) != 7 ]"
    )
    await submit_array(agent, "0-199%8", entrypoint, keys={"delete-after-seconds": "0"})
    for reached in (1, 100):
        await eventually(lambda reached=reached: len(numbers_in(ran)) >= reached)
        await agent.kill()
        await agent.start()

    await wait_for_counts(agent, succeeded=195, failed=4, running=1)
    await wait_until_gone(agent, "a_7")
    async with follow(agent, "a") as socket:
        (tmp_path / "gate").touch()
        log = "".join([message.data async for message in socket])
    assert "196 succeeded, 4 failed.\nFailed indices: 7,57,107,157\n" in log
    assert numbers_in(ran) == list(range(200))
    await wait_until_gone(agent, "a")
    await eventually(lambda: not in_journal(agent, "SELECT * FROM array_elements"))


async def test_an_array_waits_while_the_plugin_is_off(start_agent, tmp_path):
    agent = await start_agent()
    await submit_array(agent, "0-2%1", until_exists(tmp_path / "gate"))
    await agent.wait_until("a_0", "RUNNING")
    agent.config = "[arrays]\nenabled = false"
    await agent.restart()

    (tmp_path / "gate").touch()
    await agent.wait_until("a_0", "SUCCEEDED")
    assert "'arrays'" in (await record(agent, "a"))["message"]
    assert (await try_array(agent, "0-1")).status == 400

    agent.config = ""
    await agent.restart()
    await agent.wait_until("a", "SUCCEEDED")
    assert await counts(agent) == {"succeeded": 3}


async def test_elements_keep_their_order_however_long_each_takes_to_accept(start_agent, tmp_path):
    slow = """
        @hookimpl
        async def accept_job(job):
            await asyncio.sleep(0.02 * (8 - job.element.index) if job.element else 0)
    """
    agent = await start_agent("--max-running-jobs=1", plugins=write_plugins(tmp_path, slow=slow))

    await submit_array(agent, "0-7", f"echo $REMORA_ARRAY_INDEX >>{tmp_path}/order")

    await agent.wait_until("a", "SUCCEEDED")
    assert (tmp_path / "order").read_text().split() == [*"01234567"]


async def test_an_array_says_why_it_waits_and_names_all_that_its_deadline_failed(start_agent):
    agent = await start_agent("--max-running-jobs=1")
    await agent.wait_until(await agent.submit("sleep 600"), "RUNNING")

    await submit_array(agent, "0-9%2")
    await submit_array(agent, "0-9%2", id="late", keys={"active-deadline-seconds": "0.5"})

    await wait_for_message(agent, "a", "10 pending. a_0: Queued at position 1")
    assert "Failed indices: 0-9" in (await agent.wait_until("late", "FAILED"))["message"]
