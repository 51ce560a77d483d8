"""`working_dir`, `py_modules` and `env_vars` on one agent, and what is refused at submit."""

import asyncio
import json

from remora.testing import eventually
from support.packages import failure, stored, tar_of, upload, wheel_of, zip_of


async def test_each_job_gets_its_own_copy_of_the_working_dir(agent):
    env = {"working_dir": await upload(agent, {"data.txt": "original\n"})}

    await agent.run("echo changed >> data.txt; touch new.txt", runtime_env=env)

    assert await agent.run("ls; cat data.txt", runtime_env=env) == "data.txt\noriginal\n"


async def test_modules_come_before_the_working_dir_and_any_earlier_path(agent):
    env = {
        "working_dir": await upload(agent, {"a.py": "print('dir')", "b.py": "print('dir b')"}),
        "py_modules": [
            await upload(agent, {"a/__init__.py": "print('first')"}),
            await upload(agent, tar_of({"a.py": "print('second')"}), "second.tar.gz"),
        ],
        "env_vars": {"PYTHONPATH": "/earlier"},
    }

    log = await agent.run("cd /; python -c 'import a, b'; echo ${PYTHONPATH##*:}", runtime_env=env)

    assert log == "first\ndir b\n/earlier\n"


async def test_a_single_top_directory_is_kept_for_uploads_and_stripped_otherwise(agent, tmp_path):
    content = zip_of({"project/run.sh": "#!/bin/sh\necho ran"}, executable=["project/run.sh"])
    (tmp_path / "my project.zip").write_bytes(content)

    uploaded = {"working_dir": await upload(agent, content)}
    assert await agent.run("project/run.sh", runtime_env=uploaded) == "ran\n"
    for uri in (f"file://{tmp_path}/my project.zip", (tmp_path / "my project.zip").as_uri()):
        assert await agent.run("./run.sh", runtime_env={"working_dir": uri}) == "ran\n"


async def test_a_local_directory_is_used_in_place(agent, tmp_path):
    assert (
        await agent.run("pwd", runtime_env={"working_dir": f"local://{tmp_path}"})
        == f"{tmp_path}\n"
    )
    assert "/nowhere is not a directory" in await failure(
        agent, {"py_modules": ["local:///nowhere"]}
    )


async def test_a_rebuilt_wheel_is_uploaded_and_used_again(agent):
    for number in (1, 2):
        name, content = wheel_of("tool", f"print({number})")
        assert (await agent.request("GET", f"/api/packages/gcs/{name}")).status == 404
        env = {"py_modules": [await upload(agent, content, name)]}
        assert await agent.run("python -c 'import tool'", runtime_env=env) == f"{number}\n"


async def test_variables_expand_by_rays_rule(start_agent):
    agent = await start_agent(env={"OUTER": "out"})
    expected = {
        "${OUTER}/$OUTER": "out/out",
        "<${UNSET}>": "<>",
        "$UNSET ${unset} $ $(id) `id`": "$UNSET ${unset} $ $(id) `id`",
        "${V0}!": "out/out!",
        "é\n'\"": "é\n'\"",
    }
    variables = {f"V{number}": value for number, value in enumerate(expected)}
    show = "python -c 'import json, os; print(json.dumps(dict(os.environ)))'"

    seen = json.loads(await agent.run(show, runtime_env={"env_vars": variables}))

    assert [seen[name] for name in variables] == list(expected.values())


async def test_variables_that_expand_without_bound_fail_the_job(agent):
    variables = {"A": "x" * 50_000, "B": "$A" * 20_000}
    assert "grows past 131070 bytes" in await failure(agent, {"env_vars": variables})


async def test_empty_and_null_fields_mean_nothing(agent):
    env = {"working_dir": "", "py_modules": [], "env_vars": {}, "config": None, "container": None}
    assert await agent.run("ls", runtime_env=env) == ""


BAD = [
    ({"env_vars": {"A": 1}}, "env_vars need text for 'A'"),
    ({"env_vars": ["A"]}, "env_vars"),
    ({"env_vars": {"A=B": "1"}}, "'A=B'"),
    ({"env_vars": {"": "1"}}, "env_vars"),
    ({"env_vars": {"A": "\0"}}, "NUL"),
    ({"workingdir": "x"}, "'workingdir', which no plugin sets up; did you mean 'working_dir'?"),
    ({"image_uri": "x"}, "'image_uri'"),
    ({"working_dir": 1}, "working_dir"),
    ({"working_dir": "."}, "working_dir '.' is not a URI"),
    ({"working_dir": "file:///a\0.zip"}, "is not a URI"),
    ({"working_dir": "htp://user:secret@host/a.zip"}, "did you mean 'http'?"),
    ({"working_dir": "http://user:secret@:x/a.zip"}, "no valid host"),
    ({"working_dir": "gcs://absent.zip"}, "gcs://absent.zip does not exist"),
    ({"working_dir": "gcs://../journal"}, "package name"),
    ({"working_dir": "file:///a.whl"}, "py_modules"),
    ({"working_dir": "local://relative"}, "absolute"),
    ({"py_modules": "gcs://a.zip"}, "py_modules"),
    ({"py_modules": [""]}, "py_modules"),
    ({"pip": [1]}, "'pip[0]'"),
    ({"pip": {"pip_check": True}}, "lacks the key 'packages'"),
    ({"pip": {"packages": [], "check": True}}, "unknown key 'check' in pip"),
    ({"uv": {"packages": ["a"], "uv_check": "yes"}}, "uv.uv_check"),
    ({"uv": ["a\0"]}, "NUL"),
    ({"pip": ["a"], "uv": ["a"]}, "both pip and uv"),
    ({"conda": {"dependencies": "numpy"}}, "dependencies"),
    ({"conda": {"dependencies": [{"pipp": ["a"]}]}}, "'pipp'"),
    ({"conda": {"variables": {"A=B": "1"}}}, "a variable whose name"),
    ({"conda": {"channels": ["a\0"]}}, "NUL"),
    ({"conda": "a\0"}, "NUL"),
    ({"py_executable": "python '"}, "py_executable"),
    ({"config": {"setup_timeout_seconds": 0}}, "setup_timeout_seconds"),
    ({"config": {"setup_timeout_seconds": "5"}}, "setup_timeout_seconds"),
]


async def test_a_bad_runtime_env_is_refused_by_name_and_nothing_is_stored(agent):
    for runtime_env, named in BAD:
        body = {"entrypoint": "true", "runtime_env": runtime_env}
        reply = await agent.request("POST", "/api/jobs/", json=body)
        assert (reply.status, named in reply.text) == (400, True), (runtime_env, reply.text)
        assert "secret" not in reply.text
    assert await agent.get("/api/jobs/") == []


async def test_an_upload_past_the_limit_is_refused_and_leaves_nothing(start_agent):
    agent = await start_agent(config="[runtime_env]\nmax_package_size = 1000")

    async def unannounced():
        yield b"x" * 1001

    for body in (b"x" * 1001, unannounced()):
        reply = await agent.request("PUT", "/api/packages/gcs/big.zip", data=body)
        assert (reply.status, "limit of 1000 bytes" in reply.text) == (413, True)
    assert (await agent.request("PUT", "/api/packages/gcs/..%2Fx", data=b"x")).status == 400
    assert await stored(agent) == []
    assert list((agent.state_dir / "cache").iterdir()) == []
    assert await upload(agent, b"x" * 1000, "fits.zip") == "gcs://fits.zip"


async def test_an_upload_that_is_cut_short_stores_nothing(agent):
    host, port = agent.url.removeprefix("http://").split(":")
    _, writer = await asyncio.open_connection(host, port)
    head = f"Host: {host}\r\nAuthorization: Bearer {agent.token}\r\nContent-Length: 100"
    writer.write(f"PUT /api/packages/gcs/a.zip HTTP/1.1\r\n{head}\r\n\r\nhalf".encode())
    await eventually(lambda: list((agent.state_dir / "cache").iterdir()))

    writer.close()

    await eventually(lambda: not list((agent.state_dir / "cache").iterdir()))
    assert await stored(agent) == []
    assert (await agent.plugin("runtime_env"))["last_error"] is None
