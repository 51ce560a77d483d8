"""`remora job stack` without Ray, and what it says when py-spy cannot help."""

import json
import os
import signal
import sys

import psutil
import pytest

from remora_plugins.profiling.permissions import permission_advice
from support.commands import assert_refused, json_of
from support.jobs import wait_for_output

SCRIPT = """
import os, threading, time

def in_thread():
    time.sleep(3600)

def in_child():
    print("ready", flush=True); time.sleep(3600)

def in_parent():
    for name in ("helper\\x1b[2J", "ray_print_logs"):
        threading.Thread(target=in_thread, name=name).start()
    os.write(writer, b"x"); os.wait()

reader, writer = os.pipe()
in_parent() if os.fork() else os.read(reader, 1) and in_child()
"""


async def start_job(agent, tmp_path, before=""):
    (tmp_path / "script.py").write_text(before + SCRIPT)
    entrypoint = f"{sys.executable} {tmp_path}/script.py $KEY; true"
    id = await agent.submit(entrypoint, runtime_env={"env_vars": {"KEY": "hush"}})
    await wait_for_output(agent, id, "ready")
    return id


@pytest.mark.usefixtures("tracing")
async def test_each_python_process_of_a_job_is_shown_even_if_it_is_stopped(agent, tmp_path):
    id = await start_job(agent, tmp_path)
    newer = {"format": 99, "pid": 1, "start_ticks": 0, "boot": "", "time": 0}
    record = agent.state_dir / "trees/of-a-newer-release"
    record.write_text(f"{json.dumps(newer)}\n")
    try:
        parent, child = (await json_of(agent, "job", "stack", id))["stacks"]
    finally:
        record.unlink()
    assert parent["threads"][0]["frames"][0] == f"in_parent ({tmp_path}/script.py:13)"
    assert child["threads"][0]["frames"][0].startswith("in_child")

    os.kill(child["process"]["pid"], signal.SIGSTOP)
    done = await agent.cli("job", "stack", id)

    assert (done.returncode, done.stderr) == (0, "")
    assert all(text in done.stdout for text in ("in_parent", "in_child", "helper\\x1b[2J"))
    assert "\x1b" not in done.stdout
    assert "ray_print_logs" in [thread["name"] for thread in parent["threads"]]
    assert "ray_print_logs" not in done.stdout
    assert psutil.Process(child["process"]["pid"]).status() == "stopped"

    await agent.stop(id)
    await agent.wait_until(id, "STOPPED")
    assert_refused(await agent.cli("job", "stack", id), "STOPPED", "no Python process")


@pytest.mark.usefixtures("tracing")
async def test_only_a_jobs_processes_are_read_and_not_for_a_browser(agent, tmp_path):
    id = await start_job(agent, tmp_path)
    browser = agent.auth | {"User-Agent": "Mozilla/5.0"}

    strangers = await agent.get("/remora/v1/node/stacks", params={"pid": [agent.pid, os.getpid()]})

    assert len(strangers) == 2
    assert all("Neither Ray nor a job has a process" in text for text in strangers.values())
    assert not (await agent.get("/api/profiling_enabled"))["data"]["profilingEnabled"]
    for path in (f"/remora/v1/jobs/{id}/stacks", "/remora/v1/node/stacks", "/worker/traceback"):
        reply = await agent.request("GET", path, headers=browser)
        assert reply.status == 403
        assert "`dashboard = true`" in reply.text

    agent.env["RAY_DASHBOARD_ENABLE_PROFILING"] = "1"
    await agent.restart()
    reply = await agent.request("GET", f"/remora/v1/jobs/{id}/stacks", headers=browser)
    assert "in_parent" in reply.text
    assert "hush" not in reply.text


@pytest.mark.usefixtures("tracing")
async def test_without_py_spy_it_says_what_to_install(start_agent, tmp_path):
    # The same packages, for an interpreter that has no py-spy beside it.
    (tmp_path / "env/bin").mkdir(parents=True)
    for name in ("lib", "pyvenv.cfg", "bin/python"):
        (tmp_path / "env" / name).symlink_to(f"{sys.prefix}/{name}")
    python, env = tmp_path / "env/bin/python", {"PATH": f"{tmp_path}/tools"}
    agent = await start_agent("--ray-python", str(python), python=python, env=env)
    id = await start_job(agent, tmp_path)

    assert_refused(await agent.cli("job", "stack", id), "not installed", "`pip install py-spy`")

    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/py-spy").symlink_to(f"{sys.prefix}/bin/py-spy")
    assert "in_parent" in (await agent.cli("job", "stack", id)).stdout


async def test_a_broken_py_spy_is_an_error_of_each_process(start_agent, tmp_path):
    program = tmp_path / "py-spy"
    program.touch(0o755)
    agent = await start_agent(config=f'[profiling]\npy_spy = "{program}"')
    id = await start_job(agent, tmp_path)

    for content, error in [
        ("\x7fELF of another machine", "Exec format error. Install py-spy"),
        ("#!/bin/sh\necho no JSON", "output is not understood"),
    ]:
        program.write_text(content)
        stacks = (await agent.get(f"/remora/v1/jobs/{id}/stacks"))["stacks"]
        assert [error in stack["error"] for stack in stacks] == [True, True], stacks


async def test_without_the_right_to_trace_it_says_what_to_grant(start_agent, tmp_path):
    if os.geteuid():
        pytest.skip("only root can give up the capability")
    agent = await start_agent(prefix=["setpriv", "--bounding-set=-sys_ptrace"])
    not_dumpable = "import ctypes; ctypes.CDLL(None).prctl(4, 0)"
    id = await start_job(agent, tmp_path, before=not_dumpable)

    assert_refused(await agent.cli("job", "stack", id), "may not trace", "CAP_SYS_PTRACE")


@pytest.mark.parametrize(
    ("scope", "own", "target", "advice"),
    [
        (1, "Uid: 7", "Uid: 7", "`sudo sysctl kernel.yama.ptrace_scope=0`, or run `sudo setcap"),
        (1, "Uid: 7\nNoNewPrivs: 1", "Uid: 7", "turn off NoNewPrivileges"),
        (3, "Uid: 0", "Uid: 7", "until the next boot"),
        (0, "Uid: 7", "Uid: 8", "User= in `systemctl edit remora`"),
        (0, "Uid: 7", "TracerPid: 99\nUid: 7", "the process 99 traces it already"),
    ],
)
def test_the_advice_follows_the_kernels_settings(tmp_path, scope, own, target, advice):
    files = {"sys/kernel/yama/ptrace_scope": scope, "self/status": own, "5/status": target}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{text}\n")

    assert advice in permission_advice("/opt/py-spy", 5, tmp_path)
