"""`remora job rerun`."""

import asyncio

import pytest

from remora.testing import eventually
from support.arrays import elements
from support.commands import assert_refused, json_of
from support.fleet import start_fleet
from support.jobs import record
from support.packages import upload

SHORT_LEASES = "[runtime_env]\nreference_expiry = 0\n[resources]\nnum_cpus = 2"
COUNT = "echo $(($(cat count) + 1)) > next; mv next count; cat count version"


@pytest.fixture
def agent_options():
    return {"config": SHORT_LEASES}


@pytest.fixture
def code(tmp_path):
    directory = tmp_path / "code"
    directory.mkdir()
    (directory / "count").write_text("0\n")
    (directory / "version").write_text("first\n")
    return directory


async def submit(agent, id, script, *flags):
    return await agent.cli("job", "submit", "--submission-id", id, *flags, "--", "sh", "-c", script)


async def rerun(agent, *arguments):
    done = await agent.cli("job", "rerun", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


async def uploads_have_expired(agent):
    async def none_is_stored():
        return not await agent.get("/remora/v1/packages")

    await eventually(none_is_stored)


async def test_a_rerun_has_the_original_code_and_a_resume_has_the_files(agent, code):
    assert (await submit(agent, "a", COUNT, "--working-dir", str(code))).stdout == "1\nfirst\n"
    await upload(agent, {"text": "old"}, name="named.zip")
    named = {"working_dir": "gcs://named.zip"}
    await agent.run("cat text; printf changed > text", submission_id="b", runtime_env=named)
    await upload(agent, {"text": "new"}, name="named.zip")
    await uploads_have_expired(agent)
    await agent.restart()

    assert await rerun(agent, "a") == "1\nfirst\n"
    assert await rerun(agent, "b") == "old"
    assert await rerun(agent, "b", "--resume") == "changed"
    assert await rerun(agent, "a", "--resume", "--submission-id", "a2") == "2\nfirst\n"
    assert await rerun(agent, "a2", "--resume") == "3\nfirst\n"
    await agent.run("true", submission_id="empty")
    assert_refused(await agent.cli("job", "rerun", "empty", "--resume"), "has left no files")
    await agent.submit("sleep 600", submission_id="slow")
    await rerun(agent, "a2", "--resume", "--after", "slow", "--submission-id", "a3", "--no-wait")
    await agent.stop("a3")
    await agent.wait_until("a3", "STOPPED")
    assert await rerun(agent, "a3", "--resume", "--after-any", "empty") == "3\nfirst\n"
    assert await rerun(agent, "a2") == "1\nfirst\n"
    (code / "count").unlink()
    (code / "version").write_text("mended\n")
    assert await rerun(agent, "a", "--resume", "--working-dir", str(code)) == "2\nmended\n"


async def test_code_that_is_gone_is_named_and_can_be_given_again(agent, code):
    await submit(agent, "a", COUNT, "--working-dir", str(code))
    await uploads_have_expired(agent)

    async def pruned():
        await agent.request("POST", "/remora/v1/cache/prune")
        return not (await agent.get("/remora/v1/cache"))["entries"]

    await eventually(pruned)

    assert_refused(await agent.cli("job", "rerun", "a"), "The code of 'a' is gone", "--working-dir")
    assert await rerun(agent, "a", "--working-dir", str(code)) == "1\nfirst\n"


async def test_flags_replace_what_the_job_had_and_leave_the_rest(agent):
    await agent.run("true", submission_id="before")
    flags = ["--env", "A=1", "--env", "B=x=y", "--priority", "3", "--deadline", "1h"]
    flags += ["--entrypoint-num-cpus", "1", "--entrypoint-memory", "1MiB", "--after", "before"]
    first = await submit(
        agent, "a", "echo $A $B; exit $A", *flags, "--metadata-json", '{"t": "ml"}'
    )
    await agent.request("DELETE", "/api/jobs/before")
    assert (first.returncode, first.stdout) == (1, "1 x=y\n")
    assert_refused(await agent.cli("job", "rerun", "a"), "cannot wait for 'before'", "--no-after")

    changes = ("--no-after", "--env", "A=0", "--priority", "7", "--entrypoint-num-cpus", "2")
    job = await json_of(agent, "job", "rerun", "a", *changes)

    assert await agent.logs(job["id"]) == "0 x=y\n"
    assert job["resources"]["amounts"] == {"CPU": 2, "memory": 2**20}
    kept = {"t": "ml", "remora/active-deadline-seconds": "3600"}
    assert job["metadata"] == kept | {"remora/priority": "7"}


async def test_an_array_reruns_what_failed_with_its_count_and_each_its_own_files(agent):
    script = "i=$REMORA_ARRAY_INDEX; echo $i of $REMORA_ARRAY_COUNT | tee -a runs"
    await submit(
        agent, "a", f"{script}; [ $((i % 3)) = 0 ] || [ $(wc -l < runs) = 2 ]", "-a", "0-4%2"
    )

    await rerun(agent, "a", "--failed", "--resume", "--submission-id", "b")

    assert sorted(await elements(agent, "b")) == [1, 2, 4]
    assert (await record(agent, "b"))["metadata"]["remora/array"] == "1-2,4%2"
    assert await agent.logs("b_4") == "4 of 5\n"
    await rerun(agent, "b", "--array", "3,6", "--submission-id", "wider")
    assert await agent.logs("wider_6") == "6 of 2\n"
    assert await rerun(agent, "a_3", "--submission-id", "c") == "3 of 5\n"
    assert (await record(agent, "c"))["metadata"] == {}
    assert_refused(await agent.cli("job", "rerun", "b", "--failed"), "Every element of 'b' has")


async def test_an_element_with_nothing_to_resume_from_starts_afresh(agent):
    script = (
        "echo x >> runs; wc -l < runs; [ $REMORA_ARRAY_INDEX != 1 ] || [ $(wc -l < runs) != 1 ]"
    )
    await submit(agent, "a", script, "-a", "0-1")
    await rerun(agent, "a", "--failed", "--resume", "--submission-id", "b")
    await submit(agent, "empty", "true", "-a", "0")
    await rerun(agent, "empty", "--resume", "--submission-id", "still-empty")
    await agent.cli("job", "delete", "empty")

    await rerun(agent, "b", "--array", "0-2", "--resume", "--submission-id", "c")
    await rerun(agent, "still-empty", "--resume")

    assert [(await agent.logs(f"c_{n}")).split()[-1] for n in range(3)] == ["2", "3", "1"]


async def test_what_cannot_be_rerun_is_refused(agent):
    await agent.submit("sleep 600", submission_id="running")
    await agent.run("touch x", submission_id="bare", metadata={"remora/keep-files": "false"})
    causes = {
        ("nobody",): "does not exist",
        ("running",): "is still",
        ("bare", "--failed"): "is not an array",
        ("bare", "--resume"): "remora/keep-files=false",
    }

    results = await asyncio.gather(*(agent.cli("job", "rerun", *flags) for flags in causes))

    for done, cause in zip(results, causes.values(), strict=True):
        assert_refused(done, cause)


async def test_another_agent_reruns_and_resumes_a_drained_nodes_job(redis, start_agent, code):
    a, b = await start_fleet(redis, start_agent, "ab", config=SHORT_LEASES)
    await submit(a, "first", COUNT, "--working-dir", str(code))
    await a.request("PUT", "/remora/v1/drain")
    await uploads_have_expired(b)

    assert await rerun(b, "first") == "1\nfirst\n"
    assert await rerun(b, "first", "--resume") == "Copying files from 'a'.\n2\nfirst\n"
