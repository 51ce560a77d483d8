"""`remora plugin new` and `remora plugin list`."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from remora.cli import main
from remora.testing import AgentProcess
from support.plugins import write_plugins
from support.wheels import PROJECT


def test_a_new_plugin_passes_strict_type_checking(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(main, ["plugin", "new", "neat"]).exit_code == 0

    # From the project's folder, whose cache spares checking aiohttp and click anew.
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "neat" / "remora_neat"]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *(
            (bad, "cannot name a plugin")
            for bad in ("", "../up", "a b", "9lives", "é", "a_", "a\n")
        ),
        ("x" * 51, "cannot name a plugin"),
        *(
            (own, "Remora itself uses")
            for own in ("Jobs", "agent", "plugins", "state-dir", "nodes")
        ),
        ("mine", "already exists here"),
    ],
)
def test_a_bad_name_writes_nothing(tmp_path, monkeypatch, name, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "README.md").write_text("my work")

    result = CliRunner().invoke(main, ["plugin", "new", name])

    assert result.exit_code == 1
    assert cause in result.stderr
    assert [path.name for path in sorted(tmp_path.rglob("*"))] == ["mine", "README.md"]
    assert (tmp_path / "mine" / "README.md").read_text() == "my work"


async def test_the_list_says_what_is_wrong_with_each_plugin_and_needs_no_agent(tmp_path):
    plugins = write_plugins(
        tmp_path,
        broken="import no_such_sdk",
        chatty="print('hello from import')",
        clashing="@hookimpl\ndef cli_commands(): return [click.Command('plugin')]",
        needy="class Mine(Settings, frozen=True): url: str\n"
        "@hookimpl\ndef settings_type(): return Mine",
        off="",
    )
    (tmp_path / "agent.toml").write_text("[off]\nenabled = false")
    never_started = AgentProcess(tmp_path, plugins=plugins)

    as_json = await never_started.cli("plugin", "list", "--json", "--config", "agent.toml")
    as_table = await never_started.cli("plugin", "list")
    await never_started.close()

    found = {each["name"]: each for each in json.loads(as_json.stdout)}
    assert {name: (found[name]["state"], found[name]["problem"]) for name in plugins} == {
        "broken": (
            "failed",
            "it did not load: it needs the module 'no_such_sdk', which is not installed",
        ),
        "chatty": ("ok", None),
        "clashing": ("ok", "it has the command 'plugin', which is taken by Remora itself."),
        "needy": ("failed", "it did not load: [needy] lacks the key 'url'."),
        "off": ("disabled", None),
    }
    assert found["clashing"]["hooks"] == ["cli_commands", "routes"]
    assert "needs the module 'no_such_sdk'" in as_table.stdout
    assert "Traceback" not in as_table.stderr
