"""Running out of connections, descriptors, memory, threads or processes touches no job."""

import contextlib
import http.client
import resource
import socket
import subprocess
import sys

import aiohttp
import psutil
import pytest
from yarl import URL

from remora.testing import eventually
from support.jobs import follow, record, wait_for_message, wait_for_output
from support.plugins import assert_the_rest_serves, write_plugins
from support.processes import until_exists

# Raises what a job's metadata says, in the hook that it says, until the file `plenty` exists.
SHORT = """
    import errno, pathlib, subprocess, unittest.mock
    HERE = pathlib.Path(__file__).parent

    def refused_fork():
        with unittest.mock.patch("subprocess._fork_exec", side_effect=OSError(errno.EAGAIN, "")):
            subprocess.run(["true"])

    def fall_short(job, hook):
        if hook in (job.metadata or {}) and not (HERE / "plenty").exists():
            raise eval(job.metadata[hook])

    @hookimpl
    async def prepare_job(job):
        try:
            fall_short(job, "wrapped")
        except OSError:
            raise JobFailure("The package cannot be read.") from None
        fall_short(job, "prepare_job")

    @hookimpl
    async def after_attempt(job):
        fall_short(job, "after_attempt")
"""
SHORT_STALL_LIMIT = """
    import remora.api.routes
    remora.api.routes._STALLED_SECONDS = 1
"""
# Root is exempt from the limit on processes, so the refusal is played.
SHIM_THAT_CANNOT_SPAWN_AT_FIRST = """
import errno, os, sys
from remora.shim.supervisor import Spec, listen_for_signals, supervise

refusals, spawn = [errno.EAGAIN, errno.ENOMEM], os.posix_spawn
def spawn_or_refuse(*arguments, **options):
    if refusals:
        raise OSError(refusals.pop(), "refused")
    return spawn(*arguments, **options)
os.posix_spawn = spawn_or_refuse

spec = Spec()
vars(spec).update(argv=["/bin/sh", "-c", "exit 7"], env={}, directory="/", log=sys.argv[1])
vars(spec).update(stop_signal=15, grace_seconds=1, deadline=None, log_limit=None)
supervise(spec, 1, listen_for_signals())
"""


def connect(agent):
    url = URL(agent.url)
    return socket.create_connection((url.host, url.port))


def is_closed(connection):
    with contextlib.suppress(BlockingIOError):
        return connection.recv(1, socket.MSG_DONTWAIT) == b""
    return False


async def test_idle_connections_are_bounded_and_time_out(start_agent, tmp_path):
    agent = await start_agent(prefix=["prlimit", "--nofile=256:256"])
    waiting = await agent.submit(f"{until_exists(tmp_path / 'go')}; echo done")

    with contextlib.ExitStack() as stack:
        follower = await follow(agent, waiting)
        idle = [stack.enter_context(connect(agent)) for _ in range(300)]
        idle[-1].sendall(b"GET /api/version HTTP/1.1\r\n")

        assert await agent.run("echo served") == "served\n"
        assert psutil.Process(agent.pid).num_fds() < 170
        await eventually(lambda: all(map(is_closed, idle)))

    (tmp_path / "go").touch()
    assert [message.data async for message in follower] == ["done\n"]
    assert agent.output.count("short of connections") == 1


async def test_a_request_whose_body_stalls_is_refused(start_agent, tmp_path):
    agent = await start_agent(plugins=write_plugins(tmp_path, stall=SHORT_STALL_LIMIT))

    with connect(agent) as connection:
        connection.settimeout(20)
        connection.sendall(b"POST /api/jobs/ HTTP/1.1\r\nHost: localhost\r\n")
        connection.sendall(f"Authorization: Bearer {agent.token}\r\n".encode())
        connection.sendall(b"Content-Length: 99\r\n\r\n{")
        reply = http.client.HTTPResponse(connection)
        reply.begin()

        assert reply.status == 400
        assert b"The request body has stalled for 1 s." in reply.read()


async def test_jobs_outlast_a_time_with_no_descriptors(start_agent, tmp_path):
    agent = await start_agent(config="[jobs]\nmax_running = 2")
    await agent.session.close()
    agent.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1))
    once = f"echo ready; {until_exists(tmp_path / 'go')}"
    ending = await agent.submit(once, metadata={"remora/backoff-limit": "2"})
    stopped = await agent.submit("echo ready; sleep 999")
    queued = await agent.submit("echo ran")
    for id in (ending, stopped):
        await wait_for_output(agent, id, "ready")
        await agent.wait_until(id, "RUNNING")
    limits = resource.prlimit(agent.pid, resource.RLIMIT_NOFILE)

    resource.prlimit(agent.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    (tmp_path / "go").touch()
    assert await agent.stop(stopped)
    job = await wait_for_message(agent, ending, "out of file descriptors")
    assert job["status"] == "RUNNING"
    with connect(agent):
        await eventually(lambda: "Too many open files" in agent.output)
    resource.prlimit(agent.pid, resource.RLIMIT_NOFILE, limits)

    await agent.wait_until(stopped, "STOPPED")
    for id, log in ((ending, "ready\n"), (queued, "ran\n")):
        await agent.wait_until(id, "SUCCEEDED")
        assert (await agent.logs(id), (await record(agent, id))["attempt"]) == (log, 1)
    assert len(agent.output) < 10_000


async def test_a_shortage_in_a_hook_is_waited_out(start_agent, tmp_path):
    agent = await start_agent(plugins=write_plugins(tmp_path, short=SHORT))
    cases = [
        ("prepare_job", 'RuntimeError("can\'t start new thread")', "threads"),
        ("prepare_job", "refused_fork()", "processes"),
        ("wrapped", "OSError(errno.EMFILE, 'open')", "file descriptors"),
        ("after_attempt", "OSError(errno.ENFILE, 'open')", "file descriptors"),
    ]
    hungry = await agent.submit("echo ran", metadata={"prepare_job": "MemoryError()"})
    await eventually(lambda: "out of memory" in agent.output)
    ids = [await agent.submit("echo ran", metadata={hook: error}) for hook, error, _ in cases]
    for id, (_, _, lacking) in zip(ids, cases, strict=True):
        await wait_for_message(agent, id, f"The agent is out of {lacking} for now.")

    busy_lock = await agent.submit("true", metadata={"prepare_job": "OSError(errno.EAGAIN, '')"})
    await agent.wait_until(busy_lock, "FAILED")

    (tmp_path / "plenty").touch()

    for id in (hungry, *ids):
        job = await agent.wait_until(id, "SUCCEEDED")
        assert (job["message"], await agent.logs(id)) == ("The job finished successfully.", "ran\n")
    await assert_the_rest_serves(agent)


async def test_a_hook_that_never_has_enough_memory_is_at_fault_itself(start_agent, tmp_path):
    plugins = write_plugins(tmp_path, short=SHORT)
    agent = await start_agent(plugins=plugins, config='hook_timeout = "2s"')

    refused = await agent.submit("true", metadata={"wrapped": "OSError(errno.ENOMEM, 'mmap')"})
    ran = await agent.submit("true", metadata={"after_attempt": "MemoryError()"})

    await agent.wait_until(refused, "FAILED")
    assert "'short' failed to work on" in (await agent.wait_until(ran, "SUCCEEDED"))["message"]
    assert "kept running out of memory" in (await agent.plugin("short"))["last_error"]


async def test_followers_leave_room_for_a_stop(start_agent):
    agent = await start_agent(prefix=["prlimit", "--nofile=256:256"])
    id = await agent.submit("sleep 999")

    async with contextlib.AsyncExitStack() as stack:
        for _ in range(98):
            await stack.enter_async_context(follow(agent, id))
        with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
            await follow(agent, id)

        assert await agent.stop(id)


def test_a_shim_waits_out_a_shortage_of_processes(tmp_path):
    command = [sys.executable, "-c", SHIM_THAT_CANNOT_SPAWN_AT_FIRST, tmp_path / "log"]

    assert '"cause": "exited", "code": 7' in subprocess.check_output(command, text=True)
