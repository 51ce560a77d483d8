import json
import socket

from support.commands import assert_refused, run, started
from support.processes import free_port
from support.tls import Authority


async def test_the_flag_beats_the_variables_which_count_in_order(agent):
    nobody = f"http://127.0.0.1:{free_port()}"
    names = ["REMORA_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"]
    for rank, name in enumerate(names):
        others = dict.fromkeys(names[:rank], "") | dict.fromkeys(names[rank + 1 :], nobody)
        assert run(agent, "status", **others, **{name: agent.url}).returncode == 0

    for spelling in (f"{agent.url}/", agent.url.removeprefix("http://")):
        assert run(agent, "status", "--address", spelling, REMORA_ADDRESS=nobody).returncode == 0
    assert_refused(run(agent, "job", "wait", "j", REMORA_ADDRESS=nobody), nobody, "refused")


async def test_an_address_that_cannot_be_an_agent_says_what_to_pass(agent):
    for address in ("ray://127.0.0.1:10001", "local", "http://127.0.0.1:x", "http://[::1"):
        done = run(agent, "status", REMORA_ADDRESS=None, RAY_ADDRESS=address)
        assert_refused(done, "RAY_ADDRESS", "--address http://")
    done = run(agent, "status", "--address", "http://me:hunter2@127.0.0.1:1")
    assert_refused(done, "--headers")
    assert "hunter2" not in done.stderr


async def test_a_gcs_that_hangs_is_not_waited_for_in_silence(agent):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        async with started(agent, "job", "inspect", "j", "--address", address) as command:
            assert b"pass an agent's URL" in await command.stderr.readline()


async def test_the_token_comes_from_where_ray_finds_it_or_from_headers(agent):
    assert_refused(run(agent, "status", RAY_AUTH_TOKEN=None), "RAY_AUTH_TOKEN")
    assert_refused(run(agent, "status", RAY_AUTH_TOKEN="wrong"), "not this agent's")
    headers = json.dumps({"authorization": f"Bearer {agent.token}"})
    assert run(agent, "status", RAY_AUTH_TOKEN="wrong", RAY_JOB_HEADERS=headers).returncode == 0

    (agent.directory / ".ray").mkdir()
    (agent.directory / ".ray" / "auth_token").write_text(f"{agent.token}\n")
    assert run(agent, "status", RAY_AUTH_TOKEN=None).returncode == 0


async def test_bad_headers_are_refused_and_not_shown(agent):
    for headers in ('{"Authorization": "hunter2"', '{"Authorization": "hunter2\\r\\nX: y"}'):
        done = run(agent, "status", "--headers", headers)
        assert_refused(done, "header")
        assert "hunter2" not in done.stderr


async def test_a_token_is_dropped_for_an_agent_that_has_auth_off(start_agent):
    agent = await start_agent("--no-auth")

    assert (await agent.cli("job", "submit", "echo", "open")).stdout == "open\n"


async def test_a_certificate_is_checked_unless_verify_says_otherwise(start_agent, tmp_path):
    authority = Authority(tmp_path / "tls")
    agent = await start_agent(config=authority.settings)

    assert_refused(await agent.cli("status"), "not trusted", "--verify")
    assert_refused(await agent.cli("status", "--verify", "missing.pem"), "missing.pem")
    assert (await agent.cli("status", "--verify", "False")).returncode == 0
    done = await agent.cli("job", "submit", "--verify", authority.ca, "echo", "safe")
    assert done.stdout == "safe\n"
    bare = agent.url.removeprefix("https://")
    assert_refused(await agent.cli("status", "--address", bare), f"pass {agent.url}")
