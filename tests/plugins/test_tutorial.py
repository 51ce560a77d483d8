"""The tutorial in docs/plugins.md, followed as a reader would, and the example that it builds."""

import re
import shutil
import subprocess
import sys

import pytest

from support.wheels import PROJECT, Environment, project_wheel

EXAMPLE = PROJECT / "plugins" / "example"
MODULE = "remora_webhook/__init__.py"


def tutorial_blocks():
    """Return the language, the file if it names one, and the text of each block of code."""
    page = (PROJECT / "docs" / "plugins.md").read_text()
    tutorial = page.partition("\n## Tutorial\n")[2].partition("\n## ")[0]
    return re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', tutorial, re.M | re.S)


def file_from_blocks(path):
    return "\n\n".join(text for _, title, text in tutorial_blocks() if title == path)


def test_the_tutorial_builds_the_example_which_is_under_100_lines():
    example = (EXAMPLE / MODULE).read_text()

    assert file_from_blocks(f"webhook/{MODULE}") == example
    assert len(example.splitlines()) < 100


@pytest.mark.timeout(600)
async def test_the_tutorial_works_and_the_example_installs_and_passes_its_tests(
    start_agent, tmp_path, tmp_path_factory
):
    environment = Environment(tmp_path / "venv")
    environment.install(project_wheel(tmp_path_factory))
    # Giving the environment a pip of its own, and compiling all that it installs, takes seconds.
    pip = (
        f'pip() {{ "{sys.executable}" -m pip --python "{environment.python}" "$@" --no-compile; }}'
    )

    def shell(script):
        options = {"cwd": tmp_path, "env": environment.variables(), "text": True}
        done = subprocess.run(["sh", "-ec", f"{pip}\n{script}"], capture_output=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    printed = ""
    for language, title, text in tutorial_blocks():
        if language == "sh":
            printed += shell(text)
        elif language == "toml":
            agent = await start_agent(config=text, python=environment.python)
        else:
            (tmp_path / title).write_text(file_from_blocks(title))

    assert re.search(r"^webhook +ok ", printed, re.M)
    assert printed.count("1 passed") == 2
    assert await agent.section("webhook") == {"waiting": 0}

    shutil.copytree(EXAMPLE, tmp_path / "example")
    shutil.rmtree(tmp_path / "webhook")
    printed = shell("pip install './example[testing]'; remora plugin list; pytest example")
    assert re.search(r"^webhook +ok ", printed, re.M)
    assert "3 passed" in printed
