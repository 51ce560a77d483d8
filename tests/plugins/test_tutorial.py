"""What an author does with the built wheel: the tutorial, its example, and a new plugin."""

import re
import shutil
import subprocess
import sys

import pytest

from support.wheels import PROJECT, Environment, project_wheel

EXAMPLE = PROJECT / "plugins" / "example"
MODULE = "remora_webhook/__init__.py"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """The built wheel, outside the checkout. With setuptools here, a build need not install it."""
    environment = Environment(tmp_path_factory.mktemp("author") / "venv")
    environment.install(project_wheel(tmp_path_factory), "setuptools")
    return environment


def tutorial_blocks():
    """Return the language, the file if it names one, and the text of each block of code."""
    tutorial = (PROJECT / "docs" / "plugin-tutorial.md").read_text()
    return re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', tutorial, re.M | re.S)


def file_from_blocks(path):
    return "\n\n".join(text for _, title, text in tutorial_blocks() if title == path)


def test_the_tutorial_builds_the_example_which_is_under_100_lines():
    example = (EXAMPLE / MODULE).read_text()

    assert file_from_blocks(f"webhook/{MODULE}") == example
    assert len(example.splitlines()) < 100


@pytest.mark.timeout(600)
async def test_the_tutorial_works_and_the_example_installs_and_passes_its_tests(
    environment, start_agent, tmp_path
):
    # Giving the environment a pip of its own, and compiling all that it installs, takes seconds.
    quickly = "--no-compile --no-build-isolation"
    pip = f'pip() {{ "{sys.executable}" -m pip --python "{environment.python}" "$@" {quickly}; }}'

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


async def test_a_new_plugin_installs_beside_the_wheel_and_adds_its_section(
    environment, start_agent, tmp_path
):
    environment.run("remora", "plugin", "new", "gpu-Watch", cwd=tmp_path)
    environment.install(f"{tmp_path}/gpu-Watch[testing]")

    assert "1 passed" in environment.run("pytest", cwd=tmp_path / "gpu-Watch")
    listed = [line.split() for line in environment.run("remora", "plugin", "list").splitlines()]
    assert ["gpu-Watch", "ok", "remora-gpu-watch", "0.1.0"] in listed
    agent = await start_agent("--node-name", "here", python=environment.python)
    assert await agent.section("gpu-Watch") == {"greeting": "hello", "from": "here"}
    assert (environment.site_packages / "remora" / "py.typed").exists()
