"""Jobs that wait for others, on one agent."""

import pytest

from remora.testing import eventually
from support.arrays import counts, elements, submit_array
from support.commands import assert_refused
from support.dependencies import output_of, submit_after
from support.jobs import in_journal, record, wait_for_message, wait_until_gone
from support.plugins import write_plugins
from support.processes import until_exists

LOOKUP_COUNTER = """
from remora_plugins.job_files.copying import Copy
lookups, ask = [], Copy._ask_store

async def counted(self, id):
    lookups.append(id)
    return await ask(self, id)

Copy._ask_store = counted

@table.get("/lookups")
async def show(agent, request):
    return lookups
"""


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


@pytest.fixture
def agent_options():
    return {"config": "[jobs]\nmax_running = 2"}


async def test_a_pipeline_runs_in_order_with_its_files_across_a_crash(agent, gate):
    make = f"{until_exists(gate)}; mkdir out; echo data > out/set; ln -s out/set link"
    await agent.submit(make, submission_id="prepare")
    train = 'cat "$REMORA_AFTER_DIR"/prepare/link > model; rm "$REMORA_AFTER_DIR"/prepare/out/set'
    await submit_after(agent, "train", "prepare", train)
    read = 'echo $REMORA_AFTER_IDS; cd "$REMORA_AFTER_DIR"; cat train/model prepare/out/set'
    await submit_after(agent, "evaluate", " train , prepare,train", read)

    waiting = await wait_for_message(agent, "evaluate", "for 'train' and 'prepare' to succeed.")
    assert waiting["status"] == "PENDING"
    assert await agent.run("echo a slot is free") == "a slot is free\n"
    await agent.kill()
    gate.touch()
    await agent.start()

    assert await output_of(agent, "evaluate") == "train,prepare\ndata\ndata\n"
    await eventually(lambda: not any((agent.state_dir / "dependencies").iterdir()))
    await eventually(lambda: not in_journal(agent, "SELECT * FROM dependencies_outcomes"))


async def test_a_failure_goes_down_the_chain_with_its_first_cause(agent, gate):
    await agent.submit(f"{until_exists(gate)}; exit 3", submission_id="a")
    await agent.submit("sleep 600", submission_id="slow")
    await submit_after(agent, "b", "slow,a", keys={"backoff-limit": "5"})
    await submit_array(agent, "0-99999", id="c", keys={"after": "b"})
    await submit_after(agent, "d", "c")
    await submit_after(agent, "tidy", "d", key="after-any")
    await wait_for_message(agent, "c", "100,000 pending. The job waits for 'b' to succeed.")
    gate.touch()

    assert await output_of(agent, "tidy") == "ran\n"
    cause = "a: The entrypoint failed with exit code 3."
    for id, before in (("b", "a"), ("d", "c")):
        job = await record(agent, id)
        assert (
            job["message"] == f"The job did not run, because {before!r} did not succeed.\n{cause}"
        )
        assert (job["error_type"], job["attempt"]) == ("JOB_DEPENDENCY_FAILED", 1)
        assert await agent.logs(id) == ""
    assert (await counts(agent, "c"), await elements(agent, "c")) == ({"failed": 100_000}, {})
    assert (await agent.job("c_7"))["error_type"] == "JOB_DEPENDENCY_FAILED"
    await submit_after(agent, "late", "d")
    assert cause in (await agent.wait_until("late", "FAILED"))["message"]


async def test_a_waiting_job_or_array_can_be_stopped_and_keeps_its_deadline(agent):
    await agent.submit("sleep 600", submission_id="slow")
    await submit_after(agent, "job", "slow")
    await submit_array(agent, "0-3", id="array", keys={"after": "slow"})
    await submit_array(
        agent, "0-3", id="late", keys={"after": "slow", "active-deadline-seconds": "1"}
    )
    await submit_after(agent, "next", "job")
    assert " 'job' to succeed " in (await agent.cli("queue")).stdout

    for id in ("job", "array"):
        assert await agent.stop(id)
        await agent.wait_until(id, "STOPPED")

    assert "because 'job' was stopped" in (await agent.wait_until("next", "FAILED"))["message"]
    assert (await agent.wait_until("late", "FAILED"))["error_type"] == "JOB_DEADLINE_EXCEEDED"
    assert (await agent.job("slow"))["status"] == "RUNNING"


async def test_what_cannot_be_waited_for_is_refused(agent):
    await agent.run("true", submission_id="a")
    await agent.run("true", submission_id="é" * 200)
    for ids, cause in {
        "é" * 200: "too long to name a directory",
        "a,nobody": "cannot wait for 'nobody'",
        "itself": "cannot wait for 'itself'",
        "": "job ids with commas",
        "a,,a": "job ids with commas",
        ",".join("a" * 1001): "1 to 1,000",
    }.items():
        body = {"entrypoint": "true", "submission_id": "itself", "metadata": {"remora/after": ids}}
        reply = await agent.request("POST", "/api/jobs/", json=body)
        assert (reply.status, cause in reply.text) == (400, True), reply.text
    assert_refused(await agent.cli("job", "submit", "--after-any", "b", "true"), "wait for 'b'")


async def test_it_waits_for_that_very_job_though_retention_has_dropped_it(agent, gate, tmp_path):
    dropped = {"remora/delete-after-seconds": "0"}
    await agent.submit(f"{until_exists(gate)}; touch x", submission_id="a", metadata=dropped)
    await agent.submit(until_exists(tmp_path / "second"), submission_id="slow")
    await submit_after(agent, "b", "a,slow", 'ls "$REMORA_AFTER_DIR"')
    gate.touch()
    await wait_until_gone(agent, "a")
    await agent.submit("touch impostor; exit 1", submission_id="a")
    await agent.wait_until("a", "FAILED")
    await agent.kill()
    in_journal(agent, "DELETE FROM jobs WHERE NOT live")  # As happens after a day.
    await agent.start()
    (tmp_path / "second").touch()

    gone = "The files of 'a' are gone, because that job has been deleted."
    assert await output_of(agent, "b") == f"{gone}\nslow\n"


async def test_arrays_wait_and_are_waited_for_and_so_are_unmade_elements(agent, gate):
    work = f"{until_exists(gate)}; echo $REMORA_ARRAY_INDEX > part"
    await submit_array(agent, "0-2%1", work, id="map")
    await submit_after(agent, "last", "map_2", 'cat "$REMORA_AFTER_DIR"/map_2/part')
    await submit_array(
        agent, "0-1%1", 'cat "$REMORA_AFTER_DIR"/map/*/part', "sum", {"after": "map"}
    )
    gate.touch()

    assert await output_of(agent, "last") == "2\n"
    await agent.wait_until("sum", "SUCCEEDED")
    assert [await agent.logs(f"sum_{index}") for index in (0, 1)] == ["0\n1\n2\n"] * 2
    show = ("--", "sh", "-c", "echo ${REMORA_AFTER_DIR-none} $REMORA_AFTER_IDS")
    flags = ("--after", "map", "--after", "sum", "--no-after-files")
    assert (await agent.cli("job", "submit", *flags, *show)).stdout == "none map,sum\n"


async def test_only_an_arrays_own_elements_are_looked_for(start_agent, tmp_path):
    agent = await start_agent(plugins=write_plugins(tmp_path, counter=LOOKUP_COUNTER))
    await agent.submit("false", submission_id="bad")
    await submit_array(agent, "0-99999", id="never", keys={"after": "bad"})
    await submit_array(agent, "0-1", "echo own > part")
    await agent.wait_until("a", "SUCCEEDED")
    assert (await agent.request("DELETE", "/api/jobs/a_1")).status == 200
    await agent.run("echo foreign > part", submission_id="a_1")

    read = 'cat "$REMORA_AFTER_DIR"/a/*/part'
    await submit_after(agent, "reader", "a", read, keys={"after-any": "never"})

    output = await output_of(agent, "reader")
    assert output == "At least 1 elements of 'a' have been deleted.\nown\n"
    assert [id for id in await agent.get("/lookups") if "never_" in id] == ["never_0"]


async def test_files_that_a_later_job_has_links_to_count_in_full(agent, gate):
    await agent.submit(f"{until_exists(gate)}; head -c 1M /dev/zero > x; ln x y", submission_id="a")
    await submit_after(agent, "b", "a", "sleep 600")
    gate.touch()
    await agent.wait_until("b", "RUNNING")
    await agent.kill()
    in_journal(agent, "UPDATE job_directories SET state = 'new'")  # To be measured again.
    await agent.start()

    sql = "SELECT size FROM job_directories WHERE state = 'kept'"
    assert await eventually(lambda: in_journal(agent, sql)) == [(2**20,)]


async def test_a_job_that_ran_in_a_shared_directory_is_said_to_have_no_files(start_agent, tmp_path):
    (tmp_path / "shared").mkdir()
    agent = await start_agent("--job-directory", str(tmp_path / "shared"))
    await agent.run("touch x", submission_id="a")
    await submit_after(agent, "b", "a", 'ls "$REMORA_AFTER_DIR"')

    said = "Job 'a' has kept no files, because it ran in a shared directory.\n"
    assert await output_of(agent, "b") == said
