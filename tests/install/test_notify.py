"""The agent's side of running under systemd, with the test in systemd's place."""

import asyncio
import contextlib
import re
import secrets
import signal
import socket

import pytest

from remora.testing import eventually
from support.plugins import write_plugins
from support.processes import free_port, until_exists
from support.redis import Redis

# As systemd does, this names the process and its standard error before the exec.
AS_SYSTEMD = 'export WATCHDOG_PID=$$ JOURNAL_STREAM=$(stat -L -c %d:%i /proc/$$/fd/2); exec "$@"'
PREFIX = ["sh", "-c", AS_SYSTEMD, "sh"]


class Manager:
    def __init__(self, receiver, address):
        self._receiver = receiver
        self.variables = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "300000"}
        self._lines = []

    def heard(self, line):
        """Return how often the agent has sent this."""
        with contextlib.suppress(BlockingIOError):
            while True:
                self._lines += self._receiver.recv(4096).decode().splitlines()
        return self._lines.count(line)

    async def hears_more(self, line, times=1):
        wanted = self.heard(line) + times
        await eventually(lambda: self.heard(line) >= wanted)


@pytest.fixture
def manager(request, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("n") / "socket")
    address = f"@{secrets.token_hex()}" if getattr(request, "param", "") == "abstract" else path
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as receiver:
        receiver.bind(re.sub("^@", "\0", address))
        yield Manager(receiver, address)


@pytest.mark.parametrize("manager", ["path", "abstract"], indirect=True)
async def test_it_reports_ready_then_stopping(manager, start_agent):
    agent = await start_agent(env=manager.variables, prefix=PREFIX)
    assert manager.heard("READY=1") == 1
    assert manager.heard(f"STATUS=Listening on {agent.url}") == 1
    assert manager.heard("STOPPING=1") == 0

    assert await agent.kill(signal.SIGTERM) == 0
    assert manager.heard("STOPPING=1") == 1


async def test_it_is_ready_only_after_recovery_and_then_answers(manager, start_agent, tmp_path):
    slow = """
        import os

        @hookimpl
        @time_limit(None)
        async def recover():
            open("recovering", "w").close()
            while not os.path.exists("recovered"):
                await asyncio.sleep(0.01)
    """
    address = f"127.0.0.1:{free_port()}"
    plugins = write_plugins(tmp_path, slow=slow)
    agent = await start_agent(
        "--listen", address, env=manager.variables, plugins=plugins, wait=False
    )
    await eventually((agent.directory / "recovering").exists)
    assert manager.heard("READY=1") == 0

    (agent.directory / "recovered").touch()
    await eventually(lambda: manager.heard("READY=1"))
    agent.url = f"http://{address}"
    assert await agent.get("/api/jobs/") == []


async def test_a_taken_port_is_never_ready_and_is_worth_a_restart(manager, start_agent):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        agent = await start_agent("--listen", address, env=manager.variables, wait=False)
        assert await agent.exited() == 1
    assert manager.heard("READY=1") == 0


async def test_a_bad_config_exits_with_78_and_one_error_line(manager, start_agent):
    agent = await start_agent(config="lisen = 1", env=manager.variables, prefix=PREFIX, wait=False)
    assert await agent.exited() == 78
    assert re.fullmatch(r"<3>remora: .*did you mean 'listen'\?\n", agent.output)
    assert manager.heard("READY=1") == 0


async def test_the_watchdog_starves_while_the_event_loop_is_blocked(manager, start_agent, tmp_path):
    blocker = """
        import os

        @table.get("/block")
        async def block(agent, request):
            open("blocked", "w").close()
            while not os.path.exists("released"):
                time.sleep(0.01)
            return {}
    """
    plugins = write_plugins(tmp_path, blocker=blocker)
    blocked = await start_agent(env=manager.variables, prefix=PREFIX, plugins=plugins)
    await manager.hears_more("WATCHDOG=1", times=3)

    request = asyncio.create_task(blocked.get("/block"))
    await eventually((blocked.directory / "blocked").exists)
    fed = manager.heard("WATCHDOG=1")
    # Silence has no event to wait for, so this is twice the watchdog's whole period.
    await asyncio.sleep(0.6)
    assert manager.heard("WATCHDOG=1") == fed

    (blocked.directory / "released").touch()
    await request
    await manager.hears_more("WATCHDOG=1")


async def test_the_watchdog_of_another_process_is_not_fed(manager, start_agent):
    agent = await start_agent(env=manager.variables | {"WATCHDOG_PID": "1"})
    await agent.run("true")
    assert (manager.heard("READY=1"), manager.heard("WATCHDOG=1")) == (1, 0)


async def test_it_serves_when_the_notify_socket_is_gone(start_agent):
    agent = await start_agent(env={"NOTIFY_SOCKET": "gone", "WATCHDOG_USEC": "3000"})
    assert await agent.run("echo fine") == "fine\n"
    assert agent.output.count("systemd could not be notified") == 1


async def test_a_credential_is_the_token_and_jobs_keep_it_without_an_agent(start_agent, tmp_path):
    credential, gate, seen = tmp_path / "credentials/token", tmp_path / "gate", tmp_path / "seen"
    credential.parent.mkdir()
    credential.write_text("from-systemd\n")
    variables = {"CREDENTIALS_DIRECTORY": str(credential.parent), "RAY_AUTH_TOKEN": "another"}
    agent = await start_agent(token="from-systemd", env=variables)
    refused = await agent.request("GET", "/api/jobs/", headers={"Authorization": "Bearer another"})
    assert refused.status in (401, 403)

    read_token = 'echo "$RAY_AUTH_TOKEN$(cat $RAY_AUTH_TOKEN_PATH)"'
    await agent.wait_until(
        await agent.submit(f"{until_exists(gate)}; {read_token} >{seen}"), "RUNNING"
    )
    await agent.kill(signal.SIGTERM)
    credential.unlink()
    gate.touch()
    assert await eventually(lambda: seen.exists() and seen.read_text()) == "from-systemd\n"


async def test_jobs_inherit_neither_systemds_variables_nor_the_password(manager, start_agent):
    with Redis(password="hunter2-of-the-store") as redis:
        address = redis.address.replace("://", f"://:{redis.password}@")
        ours = manager.variables | {"REMORA_GCS_ADDRESS": address, "INVOCATION_ID": "1"}
        agent = await start_agent(env=ours | {"KEPT": "for-jobs"}, prefix=PREFIX)
        # The job's own, and those of its parent, the shim.
        printed = await agent.run(r"env; tr '\0' '\n' </proc/$PPID/environ")

    assert "KEPT=for-jobs\n" in printed
    names = {line.partition("=")[0] for line in printed.splitlines()}
    assert not names & {*ours, "WATCHDOG_PID", "JOURNAL_STREAM"}
    assert redis.password not in printed + agent.output


async def test_the_journal_gets_priorities_and_others_get_times(start_agent, tmp_path):
    noisy = """
        @hookimpl
        async def recover(agent):
            agent.log.warning("first\\nsecond %s", agent.token)
    """
    plugins = write_plugins(tmp_path, noisy=noisy)
    to_journal = await start_agent(prefix=PREFIX, plugins=plugins)
    assert "<4>remora.noisy: first\n<4>second <redacted>\n" in to_journal.output

    # The variable is inherited by processes whose standard error goes elsewhere.
    to_file = await start_agent(env={"JOURNAL_STREAM": "1:1"}, plugins=plugins)
    assert re.search(r"^[\d-]+ [\d:]+ WARNING remora.noisy: first$", to_file.output, re.MULTILINE)
