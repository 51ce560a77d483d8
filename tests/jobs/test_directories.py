"""A job's directory: how long it lasts, what it may take, and what its removal spares."""

import subprocess

import pytest

from remora.testing import eventually
from support.jobs import (
    directory_of,
    files_of,
    no_directory_is_left,
    record,
    wait_for_message,
    wait_for_output,
    wait_until_gone,
)
from support.packages import upload
from support.plugins import write_plugins
from support.processes import until_exists

NOT_KEPT = {"remora/keep-files": "false"}
ONE_RETRY = {"remora/backoff-limit": "1"}
MEGABYTE = "head -c 1000000 /dev/urandom > result"


@pytest.fixture
def agent_options():
    return {"config": "[jobs]\nfirst_retry_delay = 0.01\nkeep_files_size = 2500000"}


async def delete(agent, id):
    assert (await agent.request("DELETE", f"/api/jobs/{id}")).json() == {"deleted": True}


async def test_files_last_as_long_as_the_record_and_no_job_sees_anothers(agent):
    awkward = "mkdir -p a/b " + "deep/" * 1200 + "&& echo 1 > a/b/c && chmod 500 a/b a"
    await agent.run(awkward, submission_id="first")
    assert await agent.run("ls -A", submission_id="empty") == ""
    await agent.restart()

    directory = await directory_of(agent, "first")
    assert (directory / "a/b/c").read_text() == "1\n"
    await eventually(lambda: list(directory.parent.iterdir()) == [directory])
    assert [(await record(agent, id))["files"] for id in ("first", "empty")] == ["kept", None]

    await delete(agent, "first")
    await no_directory_is_left(agent)


async def test_retention_takes_the_files_with_the_record(agent):
    id = await agent.submit("touch result", metadata={"remora/delete-after-seconds": "0"})

    await wait_until_gone(agent, id)

    await no_directory_is_left(agent)


async def test_a_retry_finds_what_the_last_attempt_wrote_and_changed(agent):
    env = {"working_dir": await upload(agent, {"step": "0", "doomed": ""})}
    script = "ls; cat step; echo; rm -f doomed; [ -e checkpoint ] && exit; echo 1 > step"

    log = await agent.run(f"{script}; touch checkpoint; false", runtime_env=env, metadata=ONE_RETRY)

    assert log.split() == ["doomed", "step", "0", "checkpoint", "step", "1"]


async def test_files_outlast_a_stop_between_attempts(start_agent):
    agent = await start_agent(config="[jobs]\nfirst_retry_delay = 300")
    id = await agent.submit("touch checkpoint; false", metadata=ONE_RETRY)
    await wait_for_message(agent, id, "Attempt 1 of 2 failed")

    await agent.stop(id)

    await agent.wait_until(id, "STOPPED")
    assert list(await files_of(agent, id)) == ["checkpoint"]
    await delete(agent, id)
    await no_directory_is_left(agent)


async def test_a_job_that_never_started_keeps_nothing(agent):
    env = {"working_dir": await upload(agent, {"main.py": ""}), "py_executable": "absent"}

    job = await agent.wait_until(await agent.submit("true", runtime_env=env), "FAILED")

    assert job["message"].startswith("runtime_env setup failed: ")
    await no_directory_is_left(agent)


async def test_without_keep_files_each_attempt_starts_afresh_and_leaves_nothing(agent):
    id = await agent.submit("ls; touch mine; false", metadata=NOT_KEPT | ONE_RETRY)

    await agent.wait_until(id, "FAILED")

    assert await agent.logs(id) == ""
    await no_directory_is_left(agent)
    gone = await agent.request("GET", f"/remora/v1/jobs/{id}/files")
    assert (gone.status, "keep-files=false" in gone.text) == (410, True)


@pytest.mark.parametrize("metadata", [{}, NOT_KEPT], ids=["deleted", "not-kept"])
async def test_no_removal_crosses_a_mount_point(agent, dataset, metadata):
    mounts = f"mount --bind {dataset} deep/data && mount --bind {dataset}/precious file"
    id = await agent.submit(
        f"mkdir -p deep/data && touch file own && {mounts} && echo ready && sleep 30",
        metadata=metadata,
    )
    await wait_for_output(agent, id, "ready")
    await agent.stop(id)
    await agent.wait_until(id, "STOPPED")
    await delete(agent, id)

    async def reported():
        return "still mounted" in ((await agent.plugin("jobs"))["last_error"] or "")

    await eventually(reported)
    [left] = (agent.state_dir / "work").iterdir()
    assert sorted(path.name for path in left.iterdir()) == ["deep", "file"]
    assert f"{left}/deep/data" in (await agent.plugin("jobs"))["last_error"]
    assert (dataset / "precious").read_text() == "data"

    subprocess.run(["umount", left / "deep/data", left / "file"], check=True)
    await no_directory_is_left(agent)


async def test_a_link_in_place_of_the_directory_is_removed_and_not_followed(agent, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/precious").touch()

    await agent.run(f'rmdir "$PWD" && ln -s {tmp_path}/elsewhere "$PWD"')

    await no_directory_is_left(agent)
    assert (tmp_path / "elsewhere/precious").exists()


async def test_the_oldest_files_go_past_the_limit_and_their_job_says_so(agent):
    for id in "abc":
        await agent.run(f"{MEGABYTE}; echo log", submission_id=id)

    job = await wait_for_message(agent, "a", "Its files were dropped")

    assert (job["status"], await agent.logs("a")) == ("SUCCEEDED", "log\n")
    directories = [await directory_of(agent, id) for id in "abc"]
    await eventually(lambda: [each.exists() for each in directories] == [False, True, True])
    assert [(await record(agent, id))["files"] for id in "abc"] == ["dropped", "kept", "kept"]
    gone = await agent.request("GET", "/remora/v1/jobs/a/files/result")
    assert (gone.status, "keep_files_size" in gone.text) == (410, True)


async def test_files_that_can_never_fit_last_until_the_next_and_push_no_others_out(agent):
    await agent.run(MEGABYTE, submission_id="old")
    await agent.run("head -c 4000000 /dev/urandom > result", submission_id="large")
    await agent.run(f"{MEGABYTE}; for n in 1 2 3; do ln result $n; done", submission_id="links")

    await wait_for_message(agent, "large", "dropped")

    assert [(await record(agent, id))["files"] for id in ("old", "links")] == ["kept"] * 2


async def test_retention_waits_for_a_download(agent):
    soon = {"remora/delete-after-seconds": "0"}
    await agent.run(MEGABYTE, submission_id="oldest")
    await agent.submit("touch result; echo ready; sleep 999", submission_id="due", metadata=soon)
    await wait_for_output(agent, "due", "ready")

    async def read_both():
        for id in ("oldest", "due"):
            assert (await agent.request("HEAD", f"/remora/v1/jobs/{id}/files/result")).status == 200

    async def younger_is_dropped():
        await read_both()
        return (await record(agent, "a"))["files"] == "dropped"

    await read_both()
    await agent.stop("due")
    for id in "abc":
        await agent.run(MEGABYTE, submission_id=id)
    await eventually(younger_is_dropped)
    await read_both()

    await wait_until_gone(agent, "due")
    await wait_for_message(agent, "oldest", "dropped")


async def test_a_directory_in_use_is_spared_until_it_is_not(agent):
    await agent.run(MEGABYTE, submission_id="used")
    directory = await directory_of(agent, "used")
    with subprocess.Popen(["cat"], cwd=directory, stdin=subprocess.PIPE):
        for id in "bc":
            await agent.run(MEGABYTE, submission_id=id)
        await wait_for_message(agent, "b", "dropped")
        assert (await record(agent, "used"))["files"] == "kept"

        await delete(agent, "used")
        await delete(agent, "c")
        await eventually(lambda: list(directory.parent.iterdir()) == [directory])
        assert (directory / "result").exists()

    await no_directory_is_left(agent)


async def test_a_shared_directory_is_never_removed_or_served(start_agent, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    (shared / "train.sh").write_text("touch result")
    agent = await start_agent("--job-directory", str(shared))

    await agent.run("sh train.sh", submission_id="kept")
    await agent.run("sh train.sh", metadata=NOT_KEPT)
    own = await agent.run("ls", runtime_env={"working_dir": await upload(agent, {"mine": ""})})

    assert own == "mine\n"
    for route in ("files", "files/result"):
        refused = await agent.request("GET", f"/remora/v1/jobs/kept/{route}")
        assert (refused.status, "is not served" in refused.text) == (404, True)
    await delete(agent, "kept")
    await agent.restart()
    assert sorted(path.name for path in shared.iterdir()) == ["result", "train.sh"]


@pytest.mark.parametrize(
    ("place", "cause"),
    [("ray", "--gcs-address"), ("absent", "nor a directory"), ("state", "state directory")],
)
async def test_a_job_directory_that_cannot_work_is_a_config_error(start_agent, place, cause):
    agent = await start_agent("--job-directory", place, wait=False)

    assert await agent.exited() == 78
    assert cause in agent.output


async def test_a_missing_file_in_an_empty_directory_gets_a_hint(agent):
    package = {"working_dir": await upload(agent, {"other.py": ""})}
    cases = [
        *((each, None, True) for each in ("python3 train.py", "./run.sh", "sh a", "cd a")),
        *((each, None, True) for each in ("python -m train", "python -m my.train")),
        *((each, None, False) for each in ("false", "nonsense", "python -c 'import absent'")),
        ("touch some; python3 train.py", None, False),
        ("python3 train.py", package, False),
    ]
    for entrypoint, env, hinted in cases:
        job = await agent.wait_until(await agent.submit(entrypoint, runtime_env=env), "FAILED")
        assert ("--job-directory" in job["message"]) == hinted, job["message"]


async def test_plugins_see_each_attempts_files_before_the_job_is_final(start_agent, tmp_path):
    plugins = write_plugins(
        tmp_path,
        broken="""
            @hookimpl
            async def after_attempt():
                raise Unavailable("The bucket is down.")
        """,
        shipper=f"""
            @hookimpl
            @time_limit(None)
            async def after_attempt(job, attempt, directory):
                with open("{tmp_path}/shipped", "a") as notes:
                    result = (directory / "result").read_text().strip()
                    print(job.status, attempt.number, attempt.exit_code, result, file=notes)
                if job.status.final:
                    command = "{until_exists(tmp_path / "go")}"
                    await (await asyncio.create_subprocess_shell(command)).wait()
        """,
    )
    agent = await start_agent(plugins=plugins, config="[jobs]\nfirst_retry_delay = 0.01")
    id = await agent.submit(
        "echo $REMORA_JOB_ATTEMPT > result; [ $REMORA_JOB_ATTEMPT = 2 ]",
        metadata=ONE_RETRY | NOT_KEPT,
    )
    shipped = tmp_path / "shipped"

    await eventually(lambda: shipped.exists() and "SUCCEEDED" in shipped.read_text())
    assert (await wait_for_message(agent, id, "'shipper' is at work"))["status"] == "RUNNING"
    await agent.kill()
    (tmp_path / "go").touch()
    await agent.start()

    job = await agent.wait_until(id, "SUCCEEDED")
    assert job["message"].endswith("\nThe plugin 'broken' failed to work on its results.")
    assert shipped.read_text().splitlines() == ["PENDING 1 1 1", *["SUCCEEDED 2 0 2"] * 2]
    assert "The bucket is down" in (await agent.plugin("broken"))["last_error"]
