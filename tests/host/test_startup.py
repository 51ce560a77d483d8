"""Settings, and the one line that the agent leaves when it cannot start."""

import socket
import stat

import pytest


async def refusal(start_agent, *flags, **options):
    agent = await start_agent(*flags, wait=False, **options)
    code = await agent.exited()
    [line] = agent.output.splitlines()
    return code, line


async def test_flags_beat_variables_which_beat_the_file(start_agent):
    file, variable = {"config": "node_name = 'file'"}, {"env": {"REMORA_NODE_NAME": "variable"}}
    agents = [
        await start_agent(config="\ufeffnode_name = 'file'\r\n", env={"REMORA_PORT": "tcp://x"}),
        await start_agent(**file, **variable),
        await start_agent("--node-name", "flag", **file, **variable),
    ]
    names = [(await agent.get("/remora/v1/status"))["node_name"] for agent in agents]
    assert names == ["file", "variable", "flag"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"config": "listn = 'x'"}, "did you mean 'listen'"),
        ({"config": "[job]"}, "did you mean 'jobs'"),
        ({"config": "[jobs]\nstop_grce = 1"}, "did you mean 'stop_grace'"),
        ({"config": "[jobs]\nstop_grace = '5x'"}, "[jobs] has a bad 'stop_grace'"),
        ({"config": "[jobs]\nlisten = 'x'"}, "move it above the first [section]"),
        ({"config": "max_running_jobs = 1"}, "did you mean 'jobs.max_running'"),
        ({"config": "token_file = '~no-such-user/token'"}, "cannot read the token file"),
        ({"env": {"REMORA_NODE_NAME": "\udcff"}}, "bytes that are not text"),
        ({"config": "= 1"}, "not valid TOML"),
        ({"config": "ray_python = '/nowhere'"}, "ray_python"),
        ({"config": "gcs_address = 'ftp://me:secret@host'"}, "ftp://<redacted>@host"),
        ({"env": {"REMORA_JOBS_MAX_RUNNING": "many"}}, "REMORA_JOBS_MAX_RUNNING"),
        ({"env": {"REMORA_NODE_NAM": "x"}}, "did you mean REMORA_NODE_NAME"),
        ({"config": "gcs_address = '127.0.0.1:1'", "env": {"RAY_AUTH_TOKEN": None}}, "same one"),
    ],
)
async def test_bad_config_is_one_line_and_exit_78(start_agent, options, cause):
    code, line = await refusal(start_agent, **options)
    assert (code, cause in line) == (78, True), line


async def test_a_taken_port_is_one_line(start_agent):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, line = await refusal(start_agent, "--listen", f"127.0.0.1:{taken.getsockname()[1]}")
    assert (code, "already in use" in line) == (1, True)


async def test_the_state_directory_is_private_and_has_one_agent(start_agent, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir(mode=0o755)
    first = await start_agent("--state-dir", str(shared))

    code, line = await refusal(start_agent, "--state-dir", str(shared))

    assert (code, f"locked by another agent (process {first.pid})" in line) == (1, True)
    assert stat.S_IMODE(shared.stat().st_mode) == 0o700


async def test_a_directory_with_other_data_is_refused_and_left_alone(start_agent, tmp_path):
    project = tmp_path / "project"
    (project / "bin").mkdir(parents=True)
    (project / "bin" / "python").write_text("mine")
    project.chmod(0o755)

    code, line = await refusal(start_agent, "--state-dir", str(project))

    assert (code, "holds other data" in line) == (1, True)
    assert sorted(path.name for path in project.rglob("*")) == ["bin", "python"]
    assert (project / "bin" / "python").read_text() == "mine"
    assert stat.S_IMODE(project.stat().st_mode) == 0o755


async def test_a_token_file_in_a_new_state_directory_is_not_written_over(start_agent, tmp_path):
    secrets = tmp_path / "secrets"
    secrets.mkdir()
    (secrets / "token").write_text("mine")

    code, line = await refusal(start_agent, "--state-dir", str(secrets))

    assert (code, "holds other data" in line) == (1, True)


async def test_empty_volumes_in_a_new_state_directory_are_used(start_agent, tmp_path):
    state = tmp_path / "prepared"
    for volume in (state, state / "logs", state / "cache"):
        (volume / "lost+found").mkdir(parents=True)

    agent = await start_agent("--state-dir", str(state))

    assert await agent.run("echo hello") == "hello\n"
    assert [log.read_text() for log in (state / "logs").glob("*.log")] == ["hello\n"]
    assert len(list(state.rglob("lost+found"))) == 3


async def test_an_agent_alone_makes_a_private_token_and_says_so(start_agent):
    agent = await start_agent(env={"RAY_AUTH_TOKEN": None})
    file = agent.directory / ".ray" / "auth_token"
    agent.token = file.read_text()

    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert str(file) in agent.output
    assert agent.token not in agent.output
    assert await agent.get("/api/jobs/") == []
