"""Arrays from the shell: our command, and Ray's."""

import json
import signal

from support.arrays import wait_for_counts
from support.commands import json_of, on_terminal, started
from support.fleet import listed
from support.processes import until_exists
from support.ray import run_in

SUBMIT = ("job", "submit", "--submission-id", "a")


async def test_submit_downloads_each_element_and_fails_if_one_did(agent, tmp_path):
    (tmp_path / "code").mkdir()
    script = "echo $REMORA_ARRAY_INDEX > out; echo why; [ $REMORA_ARRAY_INDEX != 4 ]"
    (tmp_path / "code/run.sh").write_text(script)
    flags = ("--working-dir", tmp_path / "code", "--download", tmp_path / "to")

    done = await agent.cli(*SUBMIT, "--array", "2-6:2%2", *flags, "--", "sh", "run.sh")

    assert (done.returncode, done.stdout) == (1, "")
    assert "Array 'a' failed. 3 elements: 2 succeeded, 1 failed.\nFailed indices: 4" in done.stderr
    assert "Its last output:\nwhy\n" in done.stderr
    outputs = {path.parent.name: path.read_text() for path in tmp_path.glob("to/*/out")}
    assert outputs == {"2": "2\n", "4": "4\n", "6": "6\n"}
    page = await json_of(agent, "job", "list", "--array", "a", "--status", "succeeded")
    assert [job["id"] for job in page["jobs"]] == ["a_6", "a_2"]
    mistyped = await agent.cli("job", "download", "a", "otu")
    assert (mistyped.returncode, "No element of 'a' has 'otu'" in mistyped.stderr) == (1, True)


async def test_submit_draws_a_bar_and_passes_on_its_flags(agent):
    flags = ("--json", "--anywhere", "--start-timeout", "0", "--delete-after", "0")

    output = on_terminal(agent, *SUBMIT, "-a", "1-3", *flags, "true")

    assert f"[{'#' * 24}] 3 elements: 3 succeeded." in output
    array = json.loads(output[output.index("{") :])
    assert (array["status"], array["array"]["succeeded"]) == ("SUCCEEDED", 3)
    assert (array["policy"]["placement"], array["policy"]["start_timeout_seconds"]) == ("any", 0)
    assert await listed(agent) == []


async def test_an_array_outlasts_ctrl_c_and_is_stopped_as_a_whole(agent, tmp_path):
    gate = until_exists(tmp_path / "gate")
    async with started(agent, *SUBMIT, "--array", "0-9%2", "--", "sh", "-c", gate) as command:
        await command.stderr.readuntil(b"10 elements: 2 running, 8 pending.\n")
        command.send_signal(signal.SIGINT)
        assert await command.wait() == 130
    await wait_for_counts(agent, running=2)
    assert "inspect one of its elements" in json.dumps(
        await agent.get("/remora/v1/jobs/a/inspection")
    )

    stopped = await agent.cli("job", "stop", "a")

    assert stopped.stderr == "Array 'a' was stopped. 10 elements: 10 stopped.\n"
    assert (await agent.cli("job", "wait", "a")).returncode == 143


async def test_rays_client_follows_an_array_and_exits_as_it_did(agent):
    metadata = json.dumps({"remora/array": "0-2"})
    submit = ("ray", "job", "submit", "--address", agent.url, "--metadata-json", metadata)

    done = await run_in("full", *submit, "--", "printenv", "NOTHING", token=agent.token)

    assert done.returncode == 1, done.stderr
    assert "[3/3] raysubmit_" in done.stdout
    assert "Failed indices: 0-2" in done.stdout
