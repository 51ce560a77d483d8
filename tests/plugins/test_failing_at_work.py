"""Plugins that start, and then go wrong in a route, a hook, a task or their teardown."""

import asyncio
import signal

import pytest

from remora.testing import eventually
from support.plugins import assert_named, assert_the_rest_serves, write_plugins

FAULTS = {
    "1 / 0": "failed: ZeroDivisionError: division by zero",
    "sys.exit(4)": "failed: it called sys.exit(4)",
    "raise KeyboardInterrupt": "failed: KeyboardInterrupt",
    "raise asyncio.CancelledError": "failed: CancelledError",
    "import no_such_sdk": "failed: it needs the module 'no_such_sdk', which is not installed",
    "await hang()": "did not finish within 0.3 s",
    "await hang_stubbornly()": "did not finish within 0.3 s",
}

# The test chooses each fault by sending its code, in a query or in a job's metadata.
OBEDIENT = """
    async def obey(code):
        scope = dict(globals())
        exec(f"async def act(): {code}", scope)
        return await scope["act"]()

    @table.get("/obey")
    @time_limit(0.3)
    async def route(agent, request):
        return await obey(request.query["code"])

    @hookimpl
    @time_limit(0.3)
    async def accept_job(job):
        return await obey((job.metadata or {}).get("accept_job", "pass"))

    @hookimpl
    @time_limit(0.3)
    async def prepare_job(job):
        return await obey((job.metadata or {}).get("prepare_job", "pass"))

    @hookimpl
    @time_limit(0.3)
    async def job_changed(event):
        if event.status.final:
            await obey((event.metadata or {}).get("job_changed", "pass"))
"""


@pytest.fixture
def start_with(start_agent, tmp_path):
    def start(config="", **sources):
        return start_agent(plugins=write_plugins(tmp_path, **sources), config=config)

    return start


async def until_reported(agent, name, cause):
    async def reported():
        return cause in ((await agent.plugin(name))["last_error"] or "")

    await eventually(reported)


async def test_a_fault_in_a_route_is_a_500_that_names_the_plugin(start_with):
    agent = await start_with(bad=OBEDIENT)

    for code, cause in (FAULTS | {"return object()": "failed: TypeError"}).items():
        reply = await agent.request("GET", "/obey", params={"code": code})
        assert (reply.status, reply.headers["X-Remora-Error"]) == (500, "plugin_error")
        assert reply.text.startswith(f"In the plugin 'bad', GET /obey {cause}")
        await assert_named(agent, {"bad": f"GET /obey {cause}"}, "running")
    assert await agent.get("/obey", params={"code": "return [1]"}) == [1]
    await assert_the_rest_serves(agent)


async def test_a_deliberate_refusal_is_no_fault(start_with):
    agent = await start_with(strict=OBEDIENT)

    for code, status in {"raise NotFound('No.')": 404, "raise web.HTTPGone()": 410}.items():
        assert (await agent.request("GET", "/obey", params={"code": code})).status == status
    assert (await agent.plugin("strict"))["last_error"] is None


async def test_a_fault_in_accept_job_refuses_that_job_alone(start_with):
    agent = await start_with(bad=OBEDIENT)
    wrong = {
        "return False": "returned type bool, not None or a list of Hold; raise BadRequest",
        "return [Hold('bad', None, 'x')]": "returned type list, not None or a list of Hold",
        "raise web.HTTPOk()": "failed: HTTPOk",
    }

    for code, cause in (FAULTS | wrong).items():
        body = {"entrypoint": "true", "metadata": {"accept_job": code}}
        reply = await agent.request("POST", "/api/jobs/", json=body)
        assert reply.status == 500
        assert reply.text.startswith(f"In the plugin 'bad', accept_job {cause}")
        await assert_named(agent, {"bad": f"accept_job {cause}"}, "running")
    assert await agent.get("/api/jobs/") == []
    await assert_the_rest_serves(agent)


async def test_a_fault_in_prepare_job_fails_that_job_alone(start_with):
    agent = await start_with(bad=OBEDIENT)
    wrong = {
        "return {'A': 'b'}": "returned type dict, not None or a JobPatch",
        "return JobPatch(env={'A': 1})": "returned type JobPatch, not None or a JobPatch with text",
        "return JobPatch(directory='/')": "returned type JobPatch, not None or a JobPatch with",
    }

    for code, cause in (FAULTS | wrong).items():
        id = await agent.submit("true", metadata={"prepare_job": code})
        job = await agent.wait_until(id, "FAILED")
        assert f"In the plugin 'bad', prepare_job {cause}" in job["message"]
        await assert_named(agent, {"bad": f"prepare_job {cause}"}, "running")
    await assert_the_rest_serves(agent)


async def test_a_fault_in_job_changed_loses_that_event_alone(start_with):
    agent = await start_with(bad=OBEDIENT)

    for code, cause in (FAULTS | {"raise Unavailable('Away.')": "failed: Away."}).items():
        await agent.run("true", metadata={"job_changed": code})
        await until_reported(agent, "bad", f"job_changed {cause}")
    await agent.run("true", metadata={"job_changed": "print('still heard', flush=True)"})
    await eventually(lambda: "still heard" in agent.output)
    await assert_the_rest_serves(agent)


async def test_a_listener_that_never_returns_delays_no_job_and_no_other_listener(start_with):
    stuck = "@hookimpl\n@time_limit(None)\nasync def job_changed(): await hang()"
    heard = "@hookimpl\nasync def job_changed(event): print('heard', event.status, flush=True)"
    agent = await start_with(a_stuck=stuck, heard=heard)

    await assert_the_rest_serves(agent)
    await eventually(lambda: "heard SUCCEEDED" in agent.output)


async def test_a_job_can_be_stopped_while_its_preparation_ignores_cancellation(start_with):
    source = """
        @hookimpl
        @time_limit(None)
        async def prepare_job():
            print("preparing", flush=True)
            await hang_stubbornly()
    """
    agent = await start_with(bad=source)
    id = await agent.submit("true")
    await eventually(lambda: "preparing" in agent.output)

    await agent.stop(id)

    await agent.wait_until(id, "STOPPED")
    await until_reported(agent, "bad", "prepare_job did not end when it was cancelled")


async def test_a_fault_in_a_task_is_blamed_on_its_plugin_however_it_was_started(start_with):
    starts = {
        "spawned": ("agent.spawn(work())", "the task work failed"),
        "supervised": ("agent.supervise(work)", "the task work failed"),
        "bare": ("asyncio.create_task(work())", "a task of its own failed"),
        "callback": ("asyncio.get_running_loop().call_soon(act)", "a task of its own failed"),
    }
    faults = {
        "raises": ("1 / 0", "ZeroDivisionError"),
        "exits": ("sys.exit(5)", "it called sys.exit(5)"),
        "interrupts": ("raise KeyboardInterrupt", "KeyboardInterrupt"),
    }
    sources, causes = {}, {}
    for how, (start, prefix) in starts.items():
        for what, (fault, cause) in faults.items():
            causes[f"{how}_{what}"] = f"{prefix}: {cause}"
            sources[f"{how}_{what}"] = f"""
                def act(): {fault}
                async def work(): act()

                @hookimpl
                async def lifespan(agent):
                    {start}
                    yield
            """
    agent = await start_with(**sources)

    await assert_the_rest_serves(agent)
    await assert_named(agent, causes, "running")


async def test_a_supervised_task_is_started_again_after_an_error(start_with):
    source = """
        outcomes = [0, 1]

        async def work():
            print("result", 1 // outcomes.pop(0), flush=True)

        @hookimpl
        async def lifespan(agent):
            agent.supervise(work)
            yield
    """
    agent = await start_with(flaky=source)

    await eventually(lambda: "result 1" in agent.output)


async def test_a_task_group_that_dies_inside_a_lifespan_fails_its_plugin(start_with):
    source = """
        go = asyncio.Event()

        async def worker():
            await go.wait()
            raise ValueError("the feed ended")

        @table.get("/go")
        async def route(agent, request):
            go.set()

        @hookimpl
        async def lifespan():
            async with asyncio.TaskGroup() as group:
                group.create_task(worker())
                yield
    """
    agent = await start_with(grouped=source)

    await agent.get("/go")

    await until_reported(agent, "grouped", "its lifespan ended early: ValueError: the feed ended")
    assert (await agent.request("GET", "/go")).status == 503
    await assert_the_rest_serves(agent)


async def test_shutdown_gets_past_every_plugin_that_resists_it(start_with):
    def lifespan(before="pass", after="pass"):
        return f"@hookimpl\nasync def lifespan(agent):\n  {before}\n  yield\n  {after}"

    agent = await start_with(
        config="hook_timeout = 2",
        a_polite=lifespan(after="print('torn down', flush=True)"),
        exits=lifespan(after="sys.exit(9)"),
        stubborn=lifespan(after="await hang_stubbornly()"),
        task=lifespan(before="agent.supervise(hang_stubbornly)"),
        thread=lifespan(before="agent.spawn(asyncio.to_thread(time.sleep, 1000))"),
        route="""
            @table.get("/stuck")
            @time_limit(None)
            async def stuck(agent, request):
                print("in the route", flush=True)
                await hang_stubbornly()
        """,
    )
    request = asyncio.ensure_future(agent.request("GET", "/stuck"))
    await eventually(lambda: "in the route" in agent.output)

    assert await agent.kill(signal.SIGTERM) == 0

    await asyncio.gather(request, return_exceptions=True)
    assert "remora.exits: its teardown failed: it called sys.exit(9)" in agent.output
    assert "remora.stubborn: its teardown did not finish within 2 s" in agent.output
    assert "remora.task: the task hang_stubbornly did not end when it was" in agent.output
    assert "torn down" in agent.output


async def test_no_task_that_begins_during_shutdown_outlives_the_plugins(start_with):
    source = """
        async def again(agent):
            try:
                while not agent.peers.closed:
                    await asyncio.sleep(0)
                print("outlived", flush=True)
            except asyncio.CancelledError:
                agent.spawn(again(agent))
                raise

        async def say(text):
            print(text, flush=True)

        @hookimpl
        async def lifespan(agent):
            agent.spawn(hang()).add_done_callback(lambda _: agent.spawn(again(agent)))
            yield
            await agent.spawn(say("a teardown may spawn"))
    """
    agent = await start_with(late=source)

    assert await agent.kill(signal.SIGTERM) == 0

    assert "a teardown may spawn" in agent.output
    assert "outlived" not in agent.output


async def test_sigterm_ends_an_agent_whose_start_is_stuck(start_agent, tmp_path):
    source = """
        @hookimpl
        @time_limit(1000)
        async def lifespan():
            print("starting", flush=True)
            while True:
                try:
                    await hang()
                except BaseException:
                    pass
            yield
    """
    agent = await start_agent(plugins=write_plugins(tmp_path, stuck=source), wait=False)
    await eventually(lambda: "starting" in agent.output)

    assert await agent.kill(signal.SIGTERM) == 0


async def test_threads_that_hang_cost_only_their_plugin_which_is_named(start_with, tmp_path):
    source = """
        @table.post("/hang")
        async def hang_every_thread(agent, request):
            for _ in range(40):
                agent.spawn(asyncio.to_thread(threading.Event().wait))

        @table.delete("/through-the-plugin/{id}")
        async def delete(agent, request):
            await agent.require(Jobs).delete(request.match_info["id"])
    """
    agent = await start_with(bad=source)
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "note").write_text("uploaded")
    await agent.request("POST", "/hang")

    done = await agent.cli("job", "submit", "--working-dir", tmp_path / "code", "--", "cat", "note")
    assert "uploaded" in done.stdout
    for route in ("/api/jobs/mine", "/through-the-plugin/mine"):
        await agent.run("true", submission_id="mine")
        assert (await agent.request("DELETE", route)).status == 200

    await until_reported(agent, "bad", "of its threads have been busy")
    await assert_the_rest_serves(agent)
    assert await agent.kill(signal.SIGTERM) == 0


@pytest.mark.parametrize(
    "block",
    [
        "while not os.path.exists(request.query['until']): time.sleep(0.01)",
        # One call that keeps the GIL throughout, and takes 3 s of CPU on any machine.
        "signal.signal(signal.SIGVTALRM, lambda *_: time.sleep(0.2) or 1 / 0); "
        "signal.setitimer(signal.ITIMER_VIRTUAL, 3); re.match('(a+)+$', 'a' * 60 + 'b')",
    ],
    ids=["sleeping", "computing"],
)
async def test_a_plugin_that_blocks_the_event_loop_is_named(start_with, tmp_path, block):
    source = f"""
        import os, re, signal

        @table.get("/block")
        async def block(agent, request):
            with contextlib.suppress(ZeroDivisionError):
                {block}
    """
    agent = await start_with(bad=source)

    request = asyncio.create_task(agent.get("/block", params={"until": str(tmp_path / "go")}))
    await eventually(lambda: "remora.bad: it has blocked the event loop" in agent.output)
    (tmp_path / "go").touch()
    await request

    assert "plugin_bad.py:" in (await agent.cli("status")).stdout
    await assert_the_rest_serves(agent)


async def test_a_plain_hook_that_blocks_is_named_and_not_its_caller(start_with, tmp_path):
    source = f"""
        import os

        @hookimpl
        def job_changed(event):
            while not os.path.exists("{tmp_path}/go"):
                time.sleep(0.01)
    """
    agent = await start_with(bad=source)

    submit = asyncio.create_task(agent.submit("true"))
    await eventually(lambda: "has blocked the event loop" in agent.output)
    (tmp_path / "go").touch()
    await submit

    assert "remora.bad: it has blocked the event loop" in agent.output
    await assert_the_rest_serves(agent)


async def test_no_text_keeps_a_record_from_being_written(start_with, tmp_path):
    agent = await start_with(bad=OBEDIENT)
    odd = r"b'caf\xe9'.decode(errors='surrogateescape')"

    id = await agent.submit("true", metadata={"prepare_job": f"raise JobFailure({odd}, {odd})"})
    job = await agent.wait_until(id, "FAILED")
    assert (job["message"], job["error_type"]) == (r"caf\udce9", r"caf\udce9")

    make = f"import pathlib; d = pathlib.Path({str(tmp_path)!r}, {odd}); d.mkdir()"
    await agent.run("true", metadata={"prepare_job": f"{make}; return JobPatch(directory=d)"})
