"""`remora job files`, `download` and `submit --download`, and the client under them."""

import asyncio
import os

import pytest
from aiohttp import web

from remora import Client
from remora.api import RemoraError
from support.commands import assert_refused, json_of
from support.jobs import wait_until_gone

RESULTS = """
mkdir -p out/3 empty; echo model > out/3/model; echo run > run; chmod +x run
ln -s 3 out/latest; ln -s /etc/passwd secret; echo raw > "$(printf 'caf\\351')"
"""


def tree(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*"))


async def test_files_land_straight_in_the_directory_as_the_job_left_them(agent, tmp_path):
    await agent.run(RESULTS, submission_id="j")
    to = tmp_path / "new/place"

    listed = await agent.cli("job", "files", "j")
    done = await agent.cli("job", "download", "j", "--to", str(to))

    assert "out/latest -> 3" in listed.stdout
    assert [file["path"] for file in await json_of(agent, "job", "files", "j", "out/3")] == [
        "out/3/model"
    ]
    assert (done.returncode, "Skipped the link 'secret'" in done.stderr) == (0, True)
    assert tree(to) == [
        os.fsdecode(b"caf\xe9"),
        "empty",
        "out",
        "out/3",
        "out/3/model",
        "out/latest",
        "run",
    ]
    assert (to / "out/latest/model").read_text() == "model\n"
    assert [os.access(to / name, os.X_OK) for name in ("run", "out/3/model")] == [True, False]

    (to / "run").write_text("changed here")
    assert "'run', which is newer" in (await agent.cli("job", "download", "j", cwd=to)).stderr
    assert (await agent.cli("job", "download", "j", "--force", cwd=to)).returncode == 0
    assert (to / "run").read_text() == "run\n"


async def test_a_download_into_the_project_harms_none_of_its_files(start_agent, tmp_path):
    agent = await start_agent("--max-running-jobs", "1")
    project, data = tmp_path / "project", tmp_path / "data"
    for directory in (project, data):
        directory.mkdir()
    for path in (project / "train.py", project / ".env", project / "result", data / "rows"):
        path.write_text("as sent")
    (project / ".env").chmod(0o600)
    (project / "data").symlink_to(data)
    (project / "rows").symlink_to(data / "rows")
    ahead = await agent.submit("sleep 999")
    flags = ["--submission-id=j", "--no-wait", "--working-dir=.", "--", "sh", "-c"]
    await agent.cli("job", "submit", *flags, "echo new > result", cwd=project)
    (project / "train.py").write_text("edited while the job waited")
    await agent.stop(ahead)
    await agent.wait_until("j", "SUCCEEDED")

    done = await agent.cli("job", "download", "j", cwd=project)

    assert done.returncode == 0, done.stderr
    assert (project / "train.py").read_text() == "edited while the job waited"
    assert (project / "result").read_text() == "new\n"
    assert (project / ".env").stat().st_mode & 0o777 == 0o600
    assert (project / "rows").is_symlink()


async def test_only_the_paths_that_are_named_are_fetched(agent, tmp_path):
    await agent.run(RESULTS, submission_id="j")
    client, to = Client(agent.url, token=agent.token), tmp_path / "to"

    assert_refused(await agent.cli("job", "download", "j", "run", "typo", "--to", str(to)), "typo")
    assert not to.exists()
    copies = client.download("j", "run", "out/latest/", to=to)

    assert copies == [to / "run", to / "out/latest/model"]
    assert tree(to) == ["out", "out/latest", "out/latest/model", "run"]
    assert b"".join(client.read_file("j", "out/3/model")) == b"model\n"


async def test_submit_downloads_whatever_the_outcome_and_before_it_deletes(agent, tmp_path):
    flags = ["job", "submit", "--submission-id=j", "--download", str(tmp_path / "to")]

    done = await agent.cli(*flags, "--delete-after=0", "--", "sh", "-c", "echo 1 > result; exit 3")

    assert (done.returncode, (tmp_path / "to/result").read_text()) == (3, "1\n")
    await wait_until_gone(agent, "j")
    for flag in ("--no-wait", "--no-keep-files"):
        assert_refused(await agent.cli(*flags, flag, "--", "true"), "--download")


async def test_a_local_link_is_not_written_through(agent, tmp_path):
    await agent.run(RESULTS, submission_id="j")
    to, outside = tmp_path / "to", tmp_path / "outside"
    for directory in (to, outside):
        directory.mkdir()
    (to / "out").symlink_to(outside)
    (to / "run").symlink_to(outside / "run")

    assert_refused(await agent.cli("job", "download", "j", "--to", str(to)), "is a link")

    assert (tree(outside), (to / "run").read_text()) == ([], "run\n")


async def client_of(aiohttp_server, files, send):
    """Return the client of a server that stands in for an agent."""

    async def listing(_):
        return web.json_response({"files": files})

    async def job(_):
        known = dict.fromkeys(["id", "uid", "owner", "node", "agent_url", "entrypoint"], "j")
        return web.json_response(known | {"start_time": 0})

    application = web.Application()
    application.router.add_get("/remora/v1/jobs/j", job)
    application.router.add_get("/remora/v1/jobs/j/files", listing)
    application.router.add_get("/remora/v1/jobs/j/files/{path:.+}", send)
    return Client(str((await aiohttp_server(application)).make_url("")), token="any")


async def test_nothing_that_an_agent_lists_leads_outside(aiohttp_server, tmp_path):
    async def send(_):
        return web.Response(text="content")

    links = {"here": ".", "up": "..", "round": "here/..", "root": "/", "a/b": "../.."}
    paths = ["../escaped", f"{tmp_path}/escaped", "here/../escaped", "here/through", "fine"]
    files = [{"path": path, "type": "link", "target": target} for path, target in links.items()]
    files += [{"path": path, "type": "file"} for path in paths]
    files.append({"path": "x", "encoded_path": "%2E%2E/escaped2", "type": "file"})
    client = await client_of(aiohttp_server, files, send)

    with pytest.raises(RemoraError, match="Could not download 5 of 11"):
        await asyncio.to_thread(client.download, "j", to=tmp_path / "to")

    assert (os.listdir(tmp_path), sorted(os.listdir(tmp_path / "to"))) == (["to"], ["fine", "here"])


@pytest.mark.parametrize("changed", [False, True])
async def test_a_broken_download_resumes_unless_the_file_changed(aiohttp_server, tmp_path, changed):
    async def send(request):
        if "Range" not in request.headers:
            response = web.StreamResponse(headers={"ETag": '"1"', "Content-Length": "10"})
            await response.prepare(request)
            await response.write(b"01234")
            request.transport.close()
            return response
        assert (request.headers["Range"], request.headers["If-Range"]) == ("bytes=5-", '"1"')
        if changed:
            return web.Response(text="new")
        return web.Response(status=206, text="56789", headers={"Content-Range": "bytes 5-9/10"})

    client = await client_of(aiohttp_server, [{"path": "model", "type": "file"}], send)

    [copy] = await asyncio.to_thread(client.download, "j", to=tmp_path)

    assert (copy.read_text(), tree(tmp_path)) == ("new" if changed else "0123456789", ["model"])
