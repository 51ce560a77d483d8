"""Plugins that never get going. Many share one agent, which also shows that they stay apart."""

import importlib.metadata

import pytest

from support.plugins import assert_named, assert_the_rest_serves, write_plugins

BUILT_IN = sorted(
    entry.name
    for entry in importlib.metadata.distribution("remora-agent").entry_points
    if entry.group == "remora.plugins"
)


def hook(signature, *body):
    return "\n    ".join([f"@hookimpl\n{signature}:", *body]) + "\n"


def route(method, path):
    return f"@table.add({method!r}, {path!r})\nasync def handler(agent, request): return 'mine'\n"


def section(name):
    return hook("def snapshot_sections()", f"return [Section({name!r}, lambda agent: 1)]")


def settings(*body):
    fields = "\n    ".join(["class Mine(Settings, frozen=True):", *body])
    return f"{fields}\n" + hook("def settings_type()", "return Mine")


@pytest.fixture
def check_all_fail(start_agent, tmp_path):
    async def check(cases, *, config="", **healthy):
        sources = {name: source for name, (source, _) in cases.items()}
        plugins = write_plugins(tmp_path, **sources, **healthy)
        agent = await start_agent(plugins=plugins, config=config)
        await assert_named(agent, {name: cause for name, (_, cause) in cases.items()}, "failed")
        await assert_the_rest_serves(agent)
        return agent

    return check


async def test_a_plugin_that_fails_at_import_costs_only_itself(check_all_fail):
    await check_all_fail(
        {
            "raises": ("1 / 0", "it did not load: ZeroDivisionError: division by zero"),
            "syntax": ("def (", "SyntaxError"),
            "exits": ("sys.exit(3)", "it called sys.exit(3)"),
            "interrupts": ("raise KeyboardInterrupt", "KeyboardInterrupt"),
            "lacks": ("import no_such_sdk", "needs the module 'no_such_sdk', which is not"),
            "newer": ("REMORA_API = 2", "written for plugin API 2, and this Remora has API 1"),
            "unversioned": ("del REMORA_API", "add REMORA_API = 1"),
            "ahead": ("from remora.api import Teleporter", "may be written for another release"),
        }
    )


async def test_a_wrong_declaration_is_explained_at_load(check_all_fail):
    await check_all_fail(
        {
            "typo": (hook("async def prepare_jobs()", "pass"), "did you mean 'prepare_job'?"),
            "argument": (hook("async def recover(agnet)", "pass"), "agnet"),
            "wrapper": ("@hookimpl(wrapper=True)\ndef recover(): yield", "is a hook wrapper"),
            "no_yield": (hook("async def lifespan()", "pass"), "that has a `yield`"),
            "awaited": (hook("async def routes()", "return []"), "must be a plain `def`"),
            "nothing": (hook("def routes()", "pass"), "routes returned None, not a list of Route"),
            "tuples": (hook("def routes()", "return [('GET', '/x')]"), "type tuple, not Route"),
            "crash": (hook("def snapshot_sections()", "sys.exit()"), "sys.exit(None)"),
            "path": (route("GET", "no-slash"), "the route 'no-slash' is malformed"),
            "method": (route("*", "/any"), "/any has the method '*'"),
            "script": (hook("def journal_migrations()", "return 'SELECT 1'"), "not a list of str"),
            "sql": (hook("def journal_migrations()", "return ['CRATE']"), "its migration failed"),
            "untyped": (hook("def settings_type()", "return dict"), "not a subclass of"),
            "annotation": (settings("size: 'Missing' = 1"), "NameError"),
            "validator": (settings("def __post_init__(self): {}['x']"), "KeyError: 'x'"),
        }
    )


async def test_a_plugin_that_fails_or_hangs_while_starting_costs_only_itself(check_all_fail):
    faults = {
        "raises": ("1 / 0", "failed: ZeroDivisionError"),
        "exits": ("sys.exit(1)", "failed: it called sys.exit(1)"),
        "cancels": ("raise asyncio.CancelledError", "failed: CancelledError"),
        "http": ("raise web.HTTPNotFound()", "failed: HTTPNotFound"),
        "lacks": ("import no_such_sdk", "failed: it needs the module 'no_such_sdk'"),
        "hangs": ("await hang()", "did not finish within 0.5 s"),
        "stubborn": ("await hang_stubbornly()", "did not finish within 0.5 s"),
    }
    cases = {
        f"{phase}_{name}": (
            hook(f"@time_limit(0.5)\nasync def {phase}()", fault, end)
            + route("GET", f"/{phase}/{name}"),
            f"it did not start: {phase} {cause}",
        )
        for phase, end in (("lifespan", "yield"), ("recover", "return"))
        for name, (fault, cause) in faults.items()
    }
    agent = await check_all_fail(cases)

    reply = await agent.request("GET", "/recover/raises")
    assert reply.status == 503
    assert "'recover_raises', which failed: it did not start: recover failed: Zero" in reply.text


async def test_a_plugin_that_fails_to_recover_is_torn_down_and_its_tasks_end(check_all_fail):
    source = """
        @hookimpl
        async def lifespan(agent):
            task = agent.spawn(hang())
            yield
            print("task ended:", task.done(), flush=True)

        @hookimpl
        async def recover():
            raise Unavailable("The licence server is away.")
    """
    agent = await check_all_fail({"late": (source, "The licence server is away.")})

    assert "task ended: True" in agent.output


async def test_the_later_plugin_loses_a_clash(check_all_fail):
    provides_jobs = hook("async def lifespan(agent)", "agent.provide(Jobs, object())", "yield")
    agent = await check_all_fail(
        {
            "hijack": (route("get", "/api/jobs/{x}"), "/api/jobs/{} is taken by the plugin 'jobs'"),
            "own": (route("GET", "/remora/v1/status"), "is taken by the agent"),
            "second": (route("GET", "/shared"), "GET /shared is taken by the plugin 'first'"),
            "twice": (route("GET", "/twice") * 2, "GET /twice is taken by the plugin 'twice'"),
            "section": (
                section("mine"),
                "'mine' in snapshot_sections is taken by the plugin 'first'",
            ),
            "a_service": (provides_jobs, "the plugin 'jobs' already provides Jobs"),
        },
        first=route("GET", "/shared") + section("mine"),
    )

    assert await agent.get("/shared") == "mine"


async def test_a_name_that_is_taken_or_is_no_module_fails_that_plugin(start_agent, tmp_path):
    agent = await start_agent(
        plugins=write_plugins(tmp_path, jobs="", listen="", good=""),
        config='extra_plugins = {again = "plugin_good", odd = "a/b.py", absent = "no_such"}',
    )

    causes = {
        "jobs (plugins-under-test)": "its name is taken by a plugin of remora-agent",
        "listen (plugins-under-test)": "its name is taken by a setting of the agent",
        "again": "its module is already loaded as the plugin 'good'",
        "odd": "'a/b.py' is not the name of a module",
        "absent": "it needs the module 'no_such'",
    }
    await assert_named(agent, causes, "failed")
    await assert_the_rest_serves(agent)


async def test_the_agent_refuses_to_start_without_a_required_plugin(start_agent, tmp_path):
    plugins = write_plugins(tmp_path, veto="1 / 0")
    agent = await start_agent(plugins=plugins, config='required_plugins = ["veto"]', wait=False)

    assert await agent.exited() == 1
    assert "the required plugin 'veto' is not running: it did not load: Zero" in agent.output


@pytest.mark.parametrize("phase", ["import", "recover"])
async def test_no_job_starts_before_start_up_has_succeeded(start_agent, tmp_path, phase):
    veto = """
        import os
        assert os.environ.get("FAIL_IN") != "import"

        @hookimpl
        async def recover():
            assert os.environ.get("FAIL_IN") != "recover"

        @hookimpl
        async def prepare_job():
            if os.environ.get("FAIL_IN") is None:
                await hang()
    """
    slow = "@hookimpl\nasync def recover(): await asyncio.sleep(1)"
    plugins = write_plugins(tmp_path, veto=veto, slow=slow)
    agent = await start_agent(plugins=plugins, config='required_plugins = ["veto"]')
    id = await agent.submit(f"touch {tmp_path}/ran")
    await agent.kill()

    agent.env["FAIL_IN"] = phase
    agent.launch()

    assert await agent.exited() == 1
    assert not (tmp_path / "ran").exists()
    agent.env["FAIL_IN"] = "nothing"
    await agent.start()
    await agent.wait_until(id, "SUCCEEDED")


async def test_a_plugin_that_is_switched_off_is_not_even_imported(start_agent, tmp_path):
    plugins = write_plugins(tmp_path, off="print('imported', flush=True)")
    agent = await start_agent(plugins=plugins, config="[off]\nenabled = false")

    assert (await agent.plugin("off"))["state"] == "disabled"
    assert "imported" not in agent.output


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "embedded"])
async def test_the_agent_serves_with_a_built_in_switched_off(start_agent, name):
    agent = await start_agent(config=f"[{name}]\nenabled = false")

    if name not in ("jobs", "logs"):
        await assert_the_rest_serves(agent)
    if name == "logs":
        await agent.wait_until(await agent.submit("true"), "SUCCEEDED")
    plugins = (await agent.get("/remora/v1/status"))["plugins"]
    assert {p["name"]: p["state"] for p in plugins if p["state"] != "running"} == {name: "disabled"}


async def test_with_no_store_the_agent_says_what_to_switch_on(start_agent):
    agent = await start_agent(config="[embedded]\nenabled = false", wait=False)

    assert await agent.exited() == 78
    assert "enable [embedded], or give --gcs-address" in agent.output
