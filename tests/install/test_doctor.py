"""`remora doctor`: each fault is found and comes with its cure, and nothing is changed."""

import contextlib
import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys

import pytest
import pytest_asyncio

from remora.testing import AgentProcess
from support.processes import free_port
from support.ray import TOKEN, ray_bin
from support.redis import Redis

CHECKS = ["config", "port", "state", "token", "store", "ray", "metrics"]


@pytest_asyncio.fixture
async def node(tmp_path):
    """An agent's home and variables, before it has ever been started."""
    agent = AgentProcess(tmp_path / "node")
    yield agent
    await agent.close()


def run_doctor(agent, *flags):
    config = agent.directory / "doctor.toml"
    config.write_text(agent.config)
    own = ["--config", config, "--state-dir", agent.state_dir, "--ray-python", sys.executable]
    listen = ["--listen", agent.url.partition("://")[2] or "127.0.0.1:0"]
    return subprocess.run(
        [*agent.prefix, sys.executable, "-m", "remora", "doctor", *own, *listen, *flags],
        env=agent.environment(),
        capture_output=True,
        text=True,
    )


def faults(agent, *flags):
    """Return the findings that are not ok, as text by check."""
    done = run_doctor(agent, "--json", *flags)
    assert done.stderr == ""
    findings = json.loads(done.stdout)
    assert list(findings) == CHECKS
    assert done.returncode == any(f["verdict"] == "problem" for f in findings.values())
    assert all(f["mend"] for f in findings.values() if f["verdict"] in ("problem", "warning"))
    return {
        check: "{verdict}: {detail} {mend}".format(**finding)
        for check, finding in findings.items()
        if finding["verdict"] not in ("ok", "skipped")
    }


def assert_finds(agent, *flags, **expected):
    found = faults(agent, *flags)
    assert found.keys() == expected.keys(), found
    for check, pattern in expected.items():
        assert re.search(pattern, found[check]), found


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_a_new_node_is_sound_and_gets_neither_state_nor_token(node):
    node.env = {"RAY_AUTH_TOKEN": None}
    done = run_doctor(node)
    assert done.returncode == 0
    assert [line.split()[:2] for line in done.stdout.splitlines()] == [["ok", c] for c in CHECKS]
    assert os.listdir(node.directory) == ["doctor.toml"]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("lisen = 1", {"config": "did you mean 'listen'"}),
        ("[jobs]\nmax_running = 'x'", {"config": "max_running"}),
        ("extra_plugins = {gone = 'gone'}", {"config": "'gone' failed.*enabled = false"}),
        ("required_plugins = ['logs']\n[logs]\nenabled = false", {"config": "switched off"}),
        ("tls_cert = '/nowhere.pem'", {"port": "cannot load tls_cert"}),
        ("token_file = '/nowhere'", {"token": "cannot read the token file /nowhere"}),
        ("auth = false", {"token": "^warning: Auth is off"}),
        ("gcs_address = 'ftp://:secret@127.0.0.1'", {"store": "'ftp://<redacted>@127.0.0.1'"}),
    ],
)
def test_a_wrong_setting_is_named(node, config, expected):
    node.config = config
    assert_finds(node, **expected)


def test_the_services_token_is_named_by_its_source_and_not_by_systemds_copy(node, tmp_path):
    (tmp_path / "token").write_text("credential")
    node.env = {"CREDENTIALS_DIRECTORY": str(tmp_path)}
    assert "in /etc/remora/token." in run_doctor(node).stdout


def test_independent_faults_are_all_reported_at_once(node):
    node.state_dir.touch()
    node.env = {"RAY_AUTH_TOKEN": None}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_finds(
            node,
            *("--listen", f"127.0.0.1:{taken.getsockname()[1]}"),
            *("--gcs-address", f"127.0.0.1:{free_port()}"),
            port=rf"already in use, by .* \(process {os.getpid()}\)",
            state="is not a directory",
            token="No token was found.*Copy the cluster's",
            store="cannot be reached",
            ray="has no Ray",
        )


@pytest.mark.parametrize(
    ("python", "cause"), [("/nowhere", "not an executable"), ("true", "does not run as Python")]
)
def test_an_unusable_interpreter_is_named(node, python, cause):
    assert_finds(node, "--ray-python", python, ray=cause)


async def test_a_running_agent_is_not_mistaken_for_a_fault(agent):
    await agent.run("true")
    done = run_doctor(agent)
    assert done.returncode == 0
    assert f"The running agent (process {agent.pid}) answers" in done.stdout
    assert "has a sound journal" in done.stdout

    agent.env = {"RAY_AUTH_TOKEN": "changed-since"}
    assert_finds(
        agent,
        *("--listen", f"127.0.0.1:{free_port()}"),
        port="^warning: .* the running agent is on",
        token="running agent refuses the token",
    )
    assert await agent.run("echo unharmed") == "unharmed\n"


async def test_settings_that_are_not_the_running_agents_get_a_warning(start_agent):
    with Redis() as redis:
        agent = await redis.start_agent(start_agent)
        assert_finds(agent, config=f"^warning: The running agent uses {redis.address}")
        assert_finds(agent, "--gcs-address", redis.address)


async def test_a_frozen_agent_is_a_problem(agent):
    agent.process.send_signal(signal.SIGSTOP)
    assert_finds(agent, port="does not answer")


@pytest.mark.parametrize("ending", ["stopped", "killed", "killed, and copied without the index"])
async def test_checking_the_journal_changes_no_byte(agent, ending):
    await agent.run("true")
    await agent.kill(signal.SIGTERM if ending == "stopped" else signal.SIGKILL)
    if "index" in ending:
        (agent.state_dir / "journal.sqlite-shm").unlink()
    before = contents(agent.state_dir)
    assert "has a sound journal" in run_doctor(agent).stdout
    assert contents(agent.state_dir) == before


async def test_an_unusable_journal_is_reported_and_left_alone(agent):
    await agent.kill(signal.SIGTERM)
    journal = agent.state_dir / "journal.sqlite"
    sound = journal.read_bytes()

    def after(script):
        journal.write_bytes(sound)
        with contextlib.closing(sqlite3.connect(journal)) as connection:
            connection.executescript(script)
        return journal.read_bytes()

    # An index that disagrees with its table passes the quick check that the agent starts with.
    indexed = after("CREATE TABLE t (x UNIQUE); INSERT INTO t VALUES ('needle')")
    for data, cause in [
        (indexed.replace(b"needle", b"noodle", 1), "is damaged: row 1 missing from index"),
        (sound[: len(sound) // 2], "is damaged"),
        (b"not a database" * 100, "is damaged"),
        (b"", "is missing or empty"),
        (after("PRAGMA user_version = 99"), "from a newer release"),
        (after("UPDATE migrations SET applied = 99 WHERE owner = 'jobs'"), "from a newer release"),
    ]:
        journal.write_bytes(data)
        assert_finds(agent, state=cause)
        assert journal.read_bytes() == data


@pytest.mark.parametrize(("size", "cause"), [("512k", "^problem.* is full"), ("9m", "^warning")])
def test_a_disk_without_room_is_reported(node, size, cause):
    node.state_dir.mkdir()
    mount = f'mount -t tmpfs -o size={size},mode=700 none {node.state_dir} && exec "$@"'
    node.prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*node.prefix, "true"]).returncode:
        pytest.skip("mount namespaces are not allowed here")
    assert_finds(node, state=cause)


def test_redis_is_asked_and_not_written_to(node):
    with Redis(password="right-password") as redis:
        assert_finds(node, "--gcs-address", redis.address.replace("://", "://:right-password@"))
        assert redis.call("DBSIZE") == 0

        wrong = ["--gcs-address", redis.address.replace("://", "://:wrong-password@")]
        found = faults(node, *wrong)["store"]
        assert "own token or password" in found
        assert "wrong-password" not in found


def test_the_interpreter_and_the_token_are_held_against_a_real_cluster(node, minimal_ray):
    node.token = TOKEN
    joined = ["--gcs-address", minimal_ray.address, "--node-name", "head", "--ray-python"]
    assert_finds(node, *joined, minimal_ray.python, metrics="without --dashboard-agent-grpc-port")
    node.config = "[ray_metrics]\nenabled = false"
    assert_finds(node, *joined, minimal_ray.python)
    assert_finds(node, *joined, ray_bin("old-minimal") / "python", ray="2.9.3, the cluster 2.61.0")

    node.token = "not-the-clusters"
    assert_finds(node, *joined, minimal_ray.python, store="own token or password")


@pytest.mark.parametrize(
    ("environment", "said"),
    [
        ("minimal", "own `pip` needs virtualenv and pip installed beside it"),
        ("minimal-virtualenv", "own `pip` works too"),
    ],
)
def test_what_a_drivers_own_pip_needs_is_said_and_is_no_fault(node, environment, said):
    done = run_doctor(node, "--json", "--ray-python", ray_bin(environment) / "python")
    finding = json.loads(done.stdout)["ray"]
    assert (finding["verdict"], said in finding["detail"]) == ("ok", True), finding
