import json
import os
import shutil
import zipfile

import pytest

from remora import Client
from remora.api import BadRequest
from remora.client.files import read_mapping
from support.commands import assert_refused, on_terminal, run
from support.packages import write_wheel
from support.ray import run_in

_TREE = {
    ".gitignore": "*.log\r\n!keep.log\r\nbuild/\r\n/top.txt\r\n",
    ".rayignore": "data/\n!data/small.csv\n",
    "sub/.gitignore": "/local.txt\n!other.log\n",
    **dict.fromkeys(["main.py", "é ü.txt", "keep.log", "sub/top.txt", "sub/deep/local.txt"], ""),
    **dict.fromkeys(["a.log", "build/x", "sub/build/y", "top.txt", "sub/other.log"], ""),
    **dict.fromkeys(["data/big.csv", "data/small.csv", "sub/local.txt", "secret.key"], ""),
    **dict.fromkeys([".git/HEAD", ".venv/x", "sub/venv/x", "sub/__pycache__/x.pyc"], ""),
}
_LIST_FILES = ["--", "find", ".", "-type", "f", "-o", "-empty"]


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


def files_in(output):
    return {line[2:] for line in output.splitlines() if line.startswith("./")}


@pytest.fixture
def client(agent):
    return Client(agent.url, token=agent.token)


async def test_a_working_dir_has_the_files_that_rays_client_would_bring(agent, tmp_path):
    code = write(tmp_path / "code", _TREE)
    (code / "empty").mkdir()
    (code / "linked").symlink_to(write(tmp_path / "elsewhere", {"far.txt": ""}))
    (code / "broken").symlink_to("nowhere")
    flags = ["--working-dir", code, "--runtime-env-json", '{"excludes": ["*.key"]}', *_LIST_FILES]

    ours = await agent.cli("job", "submit", *flags)
    rays = await run_in(
        "full", "ray", "job", "submit", "--address", agent.url, *flags, token=agent.token
    )

    assert files_in(ours.stdout) == files_in(rays.stdout)
    assert files_in(ours.stdout) == {
        *(".gitignore", ".rayignore", "sub/.gitignore", "main.py", "é ü.txt", "keep.log"),
        *("sub/top.txt", "sub/deep/local.txt", "data/small.csv", "empty", "linked/far.txt"),
    }


async def test_rays_variables_switch_the_default_rules_off(agent, tmp_path):
    code = write(tmp_path / "code", _TREE)
    off = {"RAY_RUNTIME_ENV_IGNORE_GITIGNORE": "1", "RAY_OVERRIDE_RUNTIME_ENV_DEFAULT_EXCLUDES": ""}

    done = run(agent, "job", "submit", "--working-dir", code, *_LIST_FILES, **off)

    assert _TREE.keys() - files_in(done.stdout) == {"data/big.csv"}


async def test_odd_trees_are_packed(agent, tmp_path):
    code = write(tmp_path / "code", {".gitignore": ".*\n", "sub/run": "#!/bin/sh\nfind . -type f"})
    (code / "sub/run").chmod(0o755)
    os.utime(code / "sub/run", (0, 0))
    (code / "sub/up").symlink_to("..")
    (code / "itself").symlink_to("itself")
    os.mkfifo(code / "pipe")

    done = await agent.cli("job", "submit", "--working-dir", ".", "sub/run", cwd=code)

    assert done.stdout == "./sub/run\n"


async def test_only_what_has_changed_is_uploaded_again(agent, tmp_path):
    code = write(tmp_path / "code", {"a": "one"})
    sent = []
    client = Client(agent.url, token=agent.token, progress=lambda *step: sent.append(step))

    def upload():
        return client.upload_runtime_env({"working_dir": code})["working_dir"]

    names = [upload()]
    os.utime(code / "a", (5, 5))
    assert (upload(), len(sent)) == (names[0], 1)
    for change in (
        lambda a: a.write_text("two"),
        lambda a: a.chmod(0o755),
        lambda a: a.rename(f"{a}2"),
    ):
        change(code / "a")
        names.append(upload())
    assert len(set(names)) == len(sent) == 4


async def test_a_terminal_gets_a_progress_bar(agent, tmp_path):
    code = write(tmp_path / "code", {"a": ""})
    (code / "a").write_bytes(os.urandom(2**20))

    shown = on_terminal(agent, "job", "submit", "--working-dir", code, "true")

    assert "#-" in shown
    assert f"Uploaded {code} (1.0 MiB)." in shown


async def test_modules_and_archives_are_uploaded(agent, tmp_path):
    write(tmp_path, {"pkg/__init__.py": "A = 1", "single.py": "B = 2", "app/data": "3"})
    archive = shutil.make_archive(tmp_path / "app", "gztar", tmp_path / "app")
    os.rename(archive, tmp_path / "app.tgz")
    (tmp_path / "env.yaml").write_text("working_dir: app.tgz\npy_modules: [pkg/, single.py]")
    script = "import pkg, single; print(pkg.A, single.B, open('data').read())"

    done = await agent.cli(
        "job", "submit", "--runtime-env", "env.yaml", "--", "python", "-c", script, cwd=tmp_path
    )

    assert done.stdout == "1 2 3\n", done.stderr


async def test_a_rebuilt_wheel_is_the_one_that_the_job_gets(agent, tmp_path):
    wheel, names = tmp_path / "tiny-1.0-py3-none-any.whl", set()
    for build in ("first", "second"):
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.writestr("tiny.py", f"print({build!r})")
            info = "tiny-1.0.dist-info"
            archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0")
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            archive.writestr(f"{info}/RECORD", "")
        flags = ["--job-id", build, "--runtime-env-json", json.dumps({"py_modules": [str(wheel)]})]
        done = await agent.cli("job", "submit", *flags, "--", "python", "-m", "tiny")
        assert done.stdout.splitlines()[-1:] == [build], done.stderr
        names.update((await agent.job(build))["runtime_env"]["py_modules"])
    assert len(names) == 2


async def test_requirements_files_are_read_in(client, tmp_path):
    path = tmp_path / "requirements.txt"
    text = "# pinned\r\nsix==1.0 \\\r\n --hash=sha256:ab  # why\r\n\r\nx @ file:///x.zip#egg=x\r\n"
    packages = ["six==1.0  --hash=sha256:ab", "x @ file:///x.zip#egg=x"]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        path.write_bytes(text.encode(encoding))
        assert client.upload_runtime_env({"uv": str(path)}) == {"uv": {"packages": packages}}

    given = {"pip": {"packages": str(path), "pip_check": True}, "working_dir": "s3://b/k.zip"}
    assert client.upload_runtime_env(given) == {
        "pip": {"packages": packages, "pip_check": True},
        "working_dir": "s3://b/k.zip",
    }
    assert given["pip"]["packages"] == str(path)
    assert client.upload_runtime_env({"pip": ["six"]}) == {"pip": {"packages": ["six"]}}


async def test_a_requirements_file_includes_what_is_beside_it(agent, client, tmp_path):
    project = tmp_path / "project"
    for directory, version in ((project, "2.0"), (project / "the lists", "1.0")):
        wheel = write_wheel(directory, "tool", f"print({version})", version=version)
        (directory / "base.txt").write_text(str(wheel))
    (project / "the lists/prod.txt").write_text("-r base.txt")
    given = {"working_dir": str(project), "pip": str(project / "the lists/prod.txt")}

    log = await agent.run("python -m tool", runtime_env=client.upload_runtime_env(given))

    assert log.endswith("\n1.0\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["env_vars:\r\n  A: é\r\n", '{\r\n\t"env_vars": {"A": "é"}}'])
def test_a_runtime_env_file_is_read_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "env").write_bytes(text.encode(encoding))

    assert read_mapping(tmp_path / "env", "it") == {"env_vars": {"A": "é"}}


async def test_a_runtime_env_that_cannot_be_used_names_its_fault(agent, client, tmp_path):
    write(tmp_path, {"notes.txt": "", "bad/\udcff": "", "env.yaml": "a: b\nKEY: 'hunter2\n"})
    for runtime_env, cause in [
        ({"working_dir": str(tmp_path / "missing")}, "working_dir .* does not exist"),
        ({"working_dir": str(tmp_path / "notes.txt")}, "not a directory or an archive"),
        ({"working_dir": ""}, "not a path"),
        ({"working_dir": str(tmp_path / "bad")}, "not UTF-8"),
        ({"py_modules": "pkg"}, "py_modules"),
        ({"py_modules": [3]}, "not a path"),
        ({"excludes": "*.log"}, "excludes"),
        ({"pip": "numpy"}, "pip .* does not exist"),
        ({"env_vars": {True: "x"}}, "JSON"),
    ]:
        with pytest.raises(BadRequest, match=cause):
            client.submit("true", runtime_env=runtime_env)

    done = await agent.cli("job", "submit", "--runtime-env", tmp_path / "env.yaml", "true")
    assert_refused(done, "env.yaml on line")
    assert "hunter2" not in done.stderr
    assert await agent.get("/api/jobs/") == []


async def test_a_package_past_the_limit_names_its_largest_file(start_agent, tmp_path):
    agent = await start_agent(config='[runtime_env]\nmax_package_size = "1MiB"')
    code = write(tmp_path / "code", {"a": "small"})
    (code / "weights").write_bytes(os.urandom(20 * 2**20))

    done = await agent.cli("job", "submit", "--working-dir", code, "true")

    assert_refused(done, str(code / "weights"), ".rayignore")
