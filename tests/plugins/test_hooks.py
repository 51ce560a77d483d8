"""Every hook, through a plugin that is not built in. A test's name begins with its hook's."""

import asyncio
import signal
from pathlib import Path

import pytest

from remora.api import hookspecs
from remora.testing import eventually
from support.jobs import record, wait_for_message

PLUGINS = {"everything": Path(__file__).with_name("everything.py")}
HOOKS = [name for name, value in vars(hookspecs).items() if hasattr(value, "remora_spec")]


@pytest.fixture
def agent_options():
    return {"plugins": PLUGINS, "config": '[everything]\ncolour = "teal"'}


async def until_seen(agent, entry, times=1):
    async def seen():
        entries = await agent.get("/everything/seen")
        return entries.count(entry) >= times and entries

    return await eventually(seen)


def test_every_hook_has_a_test():
    source = PLUGINS["everything"].read_text()

    assert "lifespan" in HOOKS
    assert [hook for hook in HOOKS if f"def {hook}(" not in source] == []
    assert [h for h in HOOKS if not any(n.startswith(f"test_{h}_") for n in globals())] == []


async def test_settings_type_gives_a_validated_section(agent):
    assert await agent.get("/everything/colour") == "teal"

    await agent.kill()
    agent.env["REMORA_EVERYTHING_PERIOD"] = "5x"
    agent.launch()

    assert await agent.exited() == 78
    assert "[everything] has a bad 'period'" in agent.output


async def test_journal_migrations_run_once_each_and_keep_the_data(agent):
    await agent.request("POST", "/everything/notes", json={"text": "kept"})

    agent.env["FURTHER_MIGRATION"] = "ALTER TABLE everything_notes ADD stars DEFAULT 5"
    await agent.restart()

    assert await agent.get("/everything/notes") == [["kept", 5]]


async def test_routes_need_the_token_unless_public_and_validate_their_input(agent, agent_client):
    assert (await agent.request("GET", "/everything/notes", headers={})).status == 401
    assert (await agent.request("GET", "/everything/colour", headers={})).json() == "teal"

    reply = await agent_client.post("/everything/notes", json={"txet": "typo"})

    assert reply.status == 400
    assert "did you mean 'text'?" in await reply.text()


async def test_cli_commands_join_remora_and_reach_the_agent(agent):
    assert (await agent.cli("colour")).stdout == "teal\n"
    assert "Show the agent's colour." in (await agent.cli("--help")).stdout


async def test_locate_agent_resolves_an_address_that_is_not_http(agent):
    def answer_in_another_protocol(reader, writer):
        writer.write(b"\0\0\0\0\r\n")
        writer.close()

    agent.env["AGENT_BEHIND_THE_ADDRESS"] = agent.url.removeprefix("http://")
    async with await asyncio.start_server(answer_in_another_protocol, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        done = await agent.cli("colour", "--address", f"127.0.0.1:{port}")

    assert done.stdout == "teal\n", done.stderr


async def test_runtime_env_fields_are_checked_and_set_up(agent):
    assert await agent.run('echo "$STARS"', runtime_env={"stars": 2}) == "**\n"

    for value, cause in ((4, "At most 3 stars."), ("many", "stars")):
        body = {"entrypoint": "true", "runtime_env": {"stars": value}}
        reply = await agent.request("POST", "/api/jobs/", json=body)
        assert (reply.status, cause in reply.text) == (400, True)


async def test_uri_schemes_are_added_or_replace_a_built_in_one(agent):
    for uri in ("vault://shelf/code.zip", "s3://bucket/code.zip"):
        log = await agent.run("cat origin.txt", runtime_env={"working_dir": uri})
        assert log.splitlines()[-1] == uri


async def test_snapshot_sections_appear_with_their_keys_unchanged(agent):
    assert await agent.section("everything") == {"snake_case": 1, "camelCase": "everything"}


async def test_open_store_replaces_the_embedded_store_and_closes_last(start_agent):
    config = "[embedded]\nenabled = false"
    agent = await start_agent("--gcs-address", "memory://", plugins=PLUGINS, config=config)

    assert (await agent.get("/remora/v1/status"))["store"]["kind"] == "memory"
    assert await agent.get("/everything/store") == "kept"
    assert await agent.run("echo hi") == "hi\n"
    assert await agent.kill(signal.SIGTERM) == 0
    assert "torn down\nstore closed\n" in agent.output


async def test_lifespan_runs_periodic_tasks_and_tears_down(agent):
    await until_seen(agent, "tick", times=3)
    assert "torn down" not in agent.output

    assert await agent.kill(signal.SIGTERM) == 0

    assert "torn down" in agent.output


async def test_recover_comes_after_lifespan_and_before_tasks_and_requests(agent):
    assert (await agent.get("/everything/seen"))[:2] == ["lifespan", "recover"]


async def test_accept_job_vetoes_a_job_before_it_is_stored(agent):
    reply = await agent.request("POST", "/api/jobs/", json={"entrypoint": "echo forbidden"})

    assert (reply.status, reply.text) == (400, "That command is forbidden here.")
    assert await agent.get("/api/jobs/") == []
    assert (await agent.plugin("everything"))["last_error"] is None


async def test_policy_keys_are_checked_and_suggested(agent):
    for metadata, cause in (
        ({"remora/nap": "long"}, "'remora/nap' must be a number of seconds, not 'long'."),
        ({"remora/napp": "1"}, "did you mean 'remora/nap'?"),
    ):
        body = {"entrypoint": "true", "metadata": metadata}
        reply = await agent.request("POST", "/api/jobs/", json=body)
        assert (reply.status, cause in reply.text) == (400, True)


async def test_annotate_job_is_kept_in_the_record_and_only_for_jobs_with_its_key(agent):
    napping = await record(agent, await agent.submit("true", metadata={"remora/nap": "900"}))
    plain = await record(agent, await agent.submit("true"))

    assert napping["annotations"] == {"everything": {"wakes": napping["start_time"] + 900_000}}
    assert plain["annotations"] == {}


async def test_before_queue_holds_a_job_back_with_a_message(agent):
    id = await agent.submit("true", metadata={"remora/nap": " 900"})

    assert (await wait_for_message(agent, id, "It naps for 900 s."))["status"] == "PENDING"


async def test_prepare_job_changes_the_environment(agent):
    assert await agent.run("echo $PREPARED", submission_id="mine") == "mine try 1\n"


async def test_after_attempt_sees_the_jobs_files(agent):
    await agent.run("touch result", submission_id="mine")

    assert "try 1 of mine left ['result']" in await agent.get("/everything/seen")


async def test_job_changed_hears_each_transition_in_order(agent):
    await agent.run("true", submission_id="mine")
    await agent.request("DELETE", "/api/jobs/mine")

    seen = await until_seen(agent, "mine deleted")

    heard = [entry.removeprefix("mine ") for entry in seen if entry.startswith("mine ")]
    assert heard == ["PENDING", "RUNNING", "SUCCEEDED", "deleted"]


async def test_release_hold_is_called_until_it_works_even_after_a_crash(start_agent):
    agent = await start_agent(plugins=PLUGINS, env={"REFUSE_RELEASE": "1"})
    await agent.run("true", metadata={"seat": "7"})
    await eventually(lambda: "release_hold failed: ConnectionError" in agent.output)

    agent.env.clear()
    await agent.restart(signal.SIGKILL)

    await until_seen(agent, "released seat 7")


async def test_node_report_shows_in_the_snapshot(agent):
    async def reported():
        (node,) = (await agent.get("/remora/v1/snapshot?sections=nodes"))["nodes"]
        return node["reports"].get("everything")

    assert await eventually(reported) == {"colour": "teal"}


async def test_metrics_are_scraped(agent):
    reply = await agent.request("GET", "/metrics")

    assert 'everything_answer{to="life"} 42.0' in reply.text.splitlines()
