"""Plugins that go wrong in what they hand to another plugin, or to the CLI."""

import pytest

from remora.testing import eventually
from support.plugins import assert_named, assert_the_rest_serves, write_plugins


async def test_bad_sections_reports_and_metrics_are_left_out_and_blamed(start_agent, tmp_path):
    faults = {
        "raises": ("1 / 0", "ZeroDivisionError"),
        "exits": ("sys.exit(1)", "it called sys.exit(1)"),
        "stubborn": ("await hang_stubbornly()", "did not finish within 0.3 s"),
        "nonsense": ("return [object()]", "object"),
    }
    forms = {
        "section": "async def collect(agent): {fault}\n"
        "@hookimpl\ndef snapshot_sections(): return [Section(__name__, collect)]",
        "report": "async def node_report(): {fault}\nhookimpl(node_report)",
        "metrics": "async def metrics(): {fault}\nhookimpl(metrics)",
    }
    sources, causes = {}, {}
    for kind, form in forms.items():
        for name, (fault, cause) in faults.items():
            sources[f"{kind}_{name}"] = "@time_limit(0.3)\n" + form.format(fault=fault)
            causes[f"{kind}_{name}"] = cause
    agent = await start_agent(plugins=write_plugins(tmp_path, **sources))

    async def all_blamed():
        assert "remora_plugin_up" in (await agent.request("GET", "/metrics")).text
        snapshot = await agent.get("/remora/v1/snapshot")
        assert {f"plugins.plugin_section_{name}" for name in faults} <= snapshot["missing"].keys()
        plugins = (await agent.get("/remora/v1/status"))["plugins"]
        return all(plugin["last_error"] for plugin in plugins if plugin["name"] in causes)

    await eventually(all_blamed, timeout=30)
    await assert_named(agent, causes, "running")
    await assert_the_rest_serves(agent)


async def test_a_bad_runtime_env_field_or_scheme_costs_only_its_jobs(start_agent, tmp_path):
    source = """
        async def crash(agent, *arguments): sys.exit(2)
        async def answer_wrongly(agent, *arguments): return True

        @hookimpl
        def runtime_env_fields():
            return [
                RuntimeEnvField("crash_at_submit", accept=crash),
                RuntimeEnvField("wrong_at_submit", accept=answer_wrongly),
                RuntimeEnvField("crash_at_setup", set_up=crash),
            ]

        @hookimpl
        def uri_schemes():
            return [UriScheme("crash", crash), UriScheme("wrong", answer_wrongly)]
    """
    agent = await start_agent(plugins=write_plugins(tmp_path, bad=source))

    for field in ("crash_at_submit", "wrong_at_submit"):
        body = {"entrypoint": "true", "runtime_env": {field: 1}}
        reply = await agent.request("POST", "/api/jobs/", json=body)
        assert (reply.status, "In the plugin 'bad'" in reply.text) == (500, True), reply.text
    for runtime_env in (
        {"crash_at_setup": 1},
        {"working_dir": "crash://x/a.zip"},
        {"working_dir": "wrong://x/a.zip"},
    ):
        job = await agent.wait_until(await agent.submit("true", runtime_env=runtime_env), "FAILED")
        assert "plugin 'bad'" in job["message"]
    await assert_the_rest_serves(agent)


async def test_a_type_that_has_no_schema_spoils_no_document(start_agent, tmp_path):
    source = """
        @table.get("/odd", reply=threading.Thread, query=int)
        async def odd(agent, request=None): return 1

        @hookimpl
        def snapshot_sections(): return [Section("odd", odd, threading.Thread)]
    """
    agent = await start_agent(plugins=write_plugins(tmp_path, odd=source))

    assert {"/odd", "/api/jobs/"} <= (await agent.get("/remora/v1/openapi.json"))["paths"].keys()
    assert await agent.section("odd") == 1


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("object()", "open_store returned type object, not None or an async context manager"),
        ("crashing()", "open_store failed: it called sys.exit(0)"),
        ("contextlib.nullcontext('text')", "open_store gave type str, not a Store"),
    ],
)
async def test_a_store_that_cannot_open_ends_the_agent_naming_its_plugin(
    start_agent, tmp_path, answer, cause
):
    source = f"""
        @contextlib.asynccontextmanager
        async def crashing():
            yield sys.exit(0)

        @hookimpl
        def open_store(address):
            return {answer}
    """
    plugins = write_plugins(tmp_path, bad=source)
    agent = await start_agent("--gcs-address", "bad://", plugins=plugins, wait=False)

    assert await agent.exited() == 1
    assert agent.output.splitlines()[-1] == f"remora: In the plugin 'bad', {cause}."


async def test_remora_status_names_each_plugin_and_its_cause(start_agent, tmp_path):
    def commands(name):
        return f"""
            @hookimpl
            def cli_commands():
                return [click.Command({name!r}, callback=lambda: print(__name__))]
        """

    plugins = write_plugins(
        tmp_path,
        at_import="sys.exit(3)",
        at_start="@hookimpl\nasync def recover(): import no_such_sdk",
        in_route="@table.get('/oops')\nasync def oops(agent, request): 1 / 0",
        in_cli="@hookimpl\ndef cli_commands(): 1 / 0",
        first=commands("shared"),
        second=commands("shared"),
        usurper=commands("status"),
    )
    agent = await start_agent(plugins=plugins)
    await agent.request("GET", "/oops")

    status = await agent.cli("status")

    assert status.returncode == 0
    rows = {line.split()[0]: line for line in status.stdout.splitlines() if line}
    for name, state, cause in (
        ("at_import", "failed", "it did not load: it called sys.exit(3)"),
        ("at_start", "failed", "it needs the module 'no_such_sdk', which is not installed"),
        ("in_route", "running", "GET /oops failed: ZeroDivisionError: division by zero"),
    ):
        assert rows[name].split()[1] == state
        assert cause in rows[name]
    assert [
        line.removeprefix("In this CLI, the plugin ") for line in status.stderr.splitlines()
    ] == [
        "'in_cli' did not load: ZeroDivisionError: division by zero",
        "'second' has the command 'shared', which is taken by the plugin 'first'.",
        "'usurper' has the command 'status', which is taken by Remora itself.",
    ]
    assert (await agent.cli("shared")).stdout == "plugin_first\n"
