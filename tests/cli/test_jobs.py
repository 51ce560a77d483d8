import json
import re
import signal
import subprocess

import pytest

from remora import Client
from remora.api import Conflict, DuplicateId, JobQuery, NotFound
from support.commands import REMORA, assert_refused, json_of, on_terminal, run, started, variables
from support.jobs import record, wait_for_output
from support.processes import until_exists


async def test_the_command_that_the_agent_prints_works_when_pasted(agent):
    command = agent.output.partition("Submit a job with:\n")[2].splitlines()[0]
    env = variables(agent, REMORA_ADDRESS=None, RAY_ADDRESS="127.0.0.1:1")

    assert subprocess.check_output(command, shell=True, env=env) == b"hello\n"


async def test_submit_and_wait_exit_with_the_code_that_a_shell_would_give(agent):
    for id, script, code in [("ok", "true", 0), ("bad", "exit 7", 7), ("shot", "kill -9 $$", 137)]:
        done = await agent.cli("job", "submit", "--submission-id", id, "--", "sh", "-c", script)
        assert done.returncode == code, done.stderr
        assert (await agent.cli("job", "wait", id)).returncode == code
    assert (await agent.cli("job", "status", "bad")).returncode == 0


async def test_submit_says_so_when_the_agent_serves_no_logs(start_agent):
    agent = await start_agent(config="logs.enabled = false")
    assert_refused(run(agent, "job", "submit", "true"), "its plugin is switched off")


async def test_only_the_exact_log_goes_to_standard_output(agent):
    printing = ["job", "submit", "--job-id", "é 1", "--", "printf", r"a\377 %s\r2", "$HOME && b"]
    for arguments in (printing, ["job", "logs", "é 1"], ["job", "logs", "-f", "é 1"]):
        output = subprocess.check_output([*REMORA, *arguments], env=variables(agent))
        assert output == b"a\xff $HOME && b\r2"

    assert await json_of(agent, "job", "logs", "é 1") == {"logs": "a\ufffd $HOME && b\r2"}


async def test_logs_can_start_near_the_end_and_come_as_json_lines(agent):
    id = await agent.submit("seq 5")
    await agent.wait_until(id, "SUCCEEDED")

    assert (await agent.cli("job", "logs", "-n", "2", id)).stdout == "4\n5\n"
    assert await json_of(agent, "job", "logs", "-n", "0", id) == {"logs": ""}
    lines = (await agent.cli("job", "logs", "-f", "--json", id)).stdout.splitlines()
    assert "".join(json.loads(line)["logs"] for line in lines) == "1\n2\n3\n4\n5\n"


async def test_a_job_is_submitted_stopped_and_deleted(agent):
    id = (await agent.cli("job", "submit", "--no-wait", "--", "sleep", "999")).stdout.strip()
    assert (await agent.cli("job", "wait", "--timeout", "50ms", id)).returncode == 124
    assert_refused(await agent.cli("job", "delete", id), "stop it first")

    assert (await json_of(agent, "job", "stop", id))["status"] == "STOPPED"
    assert (await agent.cli("job", "wait", id)).returncode == 143
    assert (await agent.cli("job", "delete", id)).returncode == 0
    gone = await agent.cli("job", "logs", "--json", id)
    assert_refused(gone, id, "does not exist")
    assert gone.stdout == ""


async def test_an_interrupt_leaves_the_job_running(agent):
    script = "echo up; sleep 999"
    async with started(agent, "job", "submit", "--job-id=j", "--", "sh", "-c", script) as submit:
        await submit.stdout.readline()
        submit.send_signal(signal.SIGINT)
        assert b"remora job stop j" in await submit.stderr.read()
        assert await submit.wait() == 130
    await agent.wait_until("j", "RUNNING")


async def test_flags_become_policies_and_status_shows_attempts_and_usage(agent):
    flags = "--priority -10 --deadline 2h --backoff-limit 1 --delete-after-seconds 86400.5"
    ray_flags = ["--log-style", "record", "--log-color", "false", "-vv"]
    metadata = ["--metadata-json", '{"team": "ml"}']
    done = await agent.cli(
        "job", "submit", "--job-id", "j", *flags.split(), *ray_flags, *metadata, "--", "false"
    )

    assert done.returncode == 1
    job = await record(agent, "j")
    assert job["metadata"]["team"] == "ml"
    assert job["policy"] == {
        "priority": -10,
        "active_deadline_seconds": 7200,
        "backoff_limit": 1,
        "delete_after_seconds": 86400.5,
        "keep_files": True,
        "placement": "default",
        "start_timeout_seconds": None,
    }
    shown = (await agent.cli("job", "status", "j")).stdout
    assert re.search(r"Usage +\S+ of CPU, [\d.]+ MiB of memory at peak", shown)
    assert re.findall(r"(?m)^(\d) .* 1 +JOB_ENTRYPOINT_COMMAND_ERROR$", shown) == ["1", "2"]


async def test_resource_flags_reach_the_agent(agent):
    flags = ["--entrypoint-num-cpus", "0.5", "--entrypoint-memory", "1MiB"]

    done = await agent.cli("job", "submit", "--json", *flags, "true")

    assert json.loads(done.stdout)["resources"]["amounts"] == {"CPU": 0.5, "memory": 2**20}
    custom = ["--entrypoint-resources", '{"unobtainium": 1}']
    assert_refused(await agent.cli("job", "submit", *custom, "true"), "unobtainium")


async def test_a_job_that_is_deleted_at_its_end_still_gives_its_result(agent):
    done = await agent.cli("job", "submit", "--delete-after=0", "--", "sh", "-c", "echo x; exit 5")

    assert (done.returncode, done.stdout) == (5, "x\n")
    assert await agent.get("/api/jobs/") == []


async def test_secrets_show_only_when_asked_for(agent):
    id = await agent.submit("true", runtime_env={"env_vars": {"KEY": "hunter2"}})
    for command in (["status", id], ["status", id, "--json"], ["list", "--json"]):
        assert "KEY" in (hidden := (await agent.cli("job", *command)).stdout)
        assert "hunter2" not in hidden
        assert "hunter2" in (await agent.cli("job", *command, "--reveal")).stdout


async def test_a_list_pages_and_filters(agent):
    for number in range(5):
        id = await agent.submit(
            f"exit {number % 2}", submission_id=f"j{number}", metadata={"third": str(number % 3)}
        )
        await agent.wait_until(id, "FAILED" if number % 2 else "SUCCEEDED")

    async def listed(*flags):
        page = await json_of(agent, "job", "list", *flags)
        return " ".join(job["id"] for job in page["jobs"]), page["next_cursor"]

    ids, cursor = await listed("--limit", "3")
    assert ids == "j4 j3 j2"
    assert await listed("--limit", "2", "--cursor", cursor) == ("j1 j0", None)
    assert await listed("--limit", "1", "--all", "--status", "failed") == ("j3 j1", None)
    assert await listed("--metadata", "third=0", "--since", "1h") == ("j3 j0", None)
    assert await listed("--until", "2001-01-01") == ("", None)
    assert await listed("--node", "elsewhere") == ("", None)
    table = await agent.cli("job", "list", "--limit", "3")
    assert [line.split()[:2] for line in table.stdout.splitlines()[:2]] == [
        ["ID", "STATUS"],
        ["j4", "SUCCEEDED"],
    ]
    assert cursor in table.stderr


async def test_users_text_cannot_steer_a_terminal(agent):
    hostile = "\x1b]0;title\x07\x9b2J\u202e\r"
    id = await agent.submit(f"echo '{hostile}'; exit 1\n", metadata={hostile: hostile})
    await agent.wait_until(id, "FAILED")

    for command in (["list"], ["status", id], ["wait", id], ["status", hostile]):
        shown = on_terminal(agent, "job", *command, columns=200)
        assert r"\x1b]0;title" in shown
        assert re.sub(r"\x1b\[\d+m|\r\n", "", shown).isprintable()
    as_json = on_terminal(agent, "job", "status", id, "--json")
    assert not re.search("[\x1b\x9b]", as_json)
    assert json.loads(as_json)["metadata"] == {hostile: hostile}


async def test_a_table_fits_the_terminal_and_is_whole_in_a_pipe(agent):
    await agent.submit(f"true {'界' * 100}", submission_id="j")

    row = re.sub(r"\x1b\[\d+m", "", on_terminal(agent, "job", "list")).splitlines()[1]
    assert row.endswith("界...")
    assert 99 <= len(row) + row.count("界") <= 100
    assert "界" * 100 in (await agent.cli("job", "list")).stdout


async def test_bad_flags_are_named_and_submit_nothing(agent):
    for *flags, cause in [
        ("--metadata-json", '{"a": 1}', "--metadata-json"),
        ("--runtime-env-json", "[]", "--runtime-env-json"),
        ("--runtime-env-json", "{}", "--runtime-env", "x", "not both"),
        ("--entrypoint-num-cpus", "nan", "--entrypoint-num-cpus"),
        ("--deadline", "soon", "--deadline"),
        ("--retries", "-1", "backoff-limit"),
        ("--priority", "9" * 400, "priority"),
        ("--submission-id", "a/b", "submission_id"),
        ("--submission-id", "\udcff", "not UTF-8"),
    ]:
        assert_refused(await agent.cli("job", "submit", *flags, "true"), cause)
    assert_refused(await agent.cli("job", "list", "--since", "12"), "--since")
    assert_refused(await agent.cli("job", "list", "--cursor", "x"), "cursor")
    assert await agent.get("/api/jobs/") == []


async def test_client_commands_load_neither_the_server_nor_its_libraries(agent, tmp_path):
    (tmp_path / "code").mkdir()
    submit = ["job", "submit", "--working-dir", tmp_path / "code", "true"]
    for command in (submit, ["job", "list"], ["status"], ["nodes"], ["drain"]):
        done = run(agent, *command, PYTHONPROFILEIMPORTTIME="1")
        assert done.returncode == 0, done.stderr
        modules = re.findall(r"(?m)^import time:.*\| +(\S+)$", done.stderr)
        assert "remora.client" in modules
        heavy = ("aiohttp", "asyncio", "remora.host", "remora_plugins", "importlib.metadata")
        assert [module for module in modules if module.startswith(heavy)] == []


async def test_the_client_returns_records_and_raises_the_apis_errors(agent, tmp_path):
    client = Client(agent.url, token=agent.token)
    id = client.submit(f"echo one; {until_exists(tmp_path / 'gate')}", submission_id="j")
    await wait_for_output(agent, id, "one")

    with pytest.raises(DuplicateId, match=r"^Job with submission_id j already exists\."):
        client.submit("true", submission_id="j")
    with pytest.raises(Conflict):
        client.delete(id)
    for missing in ("k", "", "..", "j/logs", "j?x"):
        with pytest.raises(NotFound):
            client.job(missing)

    (tmp_path / "gate").touch()
    assert client.wait(id).exit_code == 0
    assert b"".join(client.logs(id)) == b"one\n"
    others = {client.submit("true") for _ in range(2)}
    assert {job.id for job in client.jobs(JobQuery(limit=1))} == {id, *others}
