from support.commands import assert_refused, run
from support.plugins import write_plugins

_GOOD = """
@table.get("/remora/v1/greetings/{name}")
async def greeting(agent, request):
    return [["hello", request.match_info["name"]]]

@click.command()
@click.argument("name")
@json_option
@pass_client
def greet(client, name, as_json):
    "Greet someone."
    rows = client.get(f"/remora/v1/greetings/{client.quote(name)}", list[list[str]])
    print_json(rows) if as_json else print_table(["WORD", "WHO"], rows)

@hookimpl
def cli_commands():
    return [greet]
"""
_CLASHING = """
@hookimpl
def cli_commands():
    return [click.Command(name, callback=lambda: print("stolen")) for name in ("job", "greet")]
"""
_BROKEN = {
    "a_exits": "sys.exit(3)",
    "b_raises": "@hookimpl\ndef cli_commands(): 1 / 0",
    "c_confused": "@hookimpl\ndef cli_commands(): return ['greet']",
}


async def test_plugins_add_commands_and_bad_ones_cost_only_their_own(start_agent, tmp_path):
    plugins = write_plugins(tmp_path, good=_GOOD, thief=_CLASHING, **_BROKEN)
    agent = await start_agent(plugins=plugins)

    greeted = run(agent, "greet", "a?b", "--address", agent.url, REMORA_ADDRESS=None)
    assert (greeted.stdout, greeted.stderr) == ("WORD   WHO\nhello  a?b\n", "")
    listed = await agent.cli("job", "list")
    assert (listed.stdout.split()[0], listed.stderr) == ("ID", "")

    usage = await agent.cli("--help")
    assert usage.returncode == 0
    assert "Greet someone." in usage.stdout
    assert all(f"{name!r} did not load" in usage.stderr for name in _BROKEN), usage.stderr
    assert "'thief' has the command 'greet', which is taken by the plugin 'good'" in usage.stderr
    assert_refused(await agent.cli("gret"), "did you mean 'greet'?", "'a_exits' did not load")


async def test_plugins_commands_are_completed_in_silence(start_agent, tmp_path):
    agent = await start_agent(plugins=write_plugins(tmp_path, good=_GOOD, **_BROKEN))
    words = {"COMP_WORDS": "remora gr", "COMP_CWORD": "1", "_REMORA_COMPLETE": "bash_complete"}

    done = run(agent, **words)

    assert (done.stdout, done.stderr) == ("plain,greet\n", "")
