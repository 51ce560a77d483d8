"""Listing and reading a job's files, through any agent, and nothing outside them."""

import asyncio
import os

import psutil
import pytest
from yarl import URL

from support.fleet import answers, start_fleet
from support.jobs import directory_of, files_of, wait_for_output
from support.redis import Redis

TREE = """
mkdir -p out/3 empty; printf 0123456789 > out/3/model
echo '<script>' > page.html; chmod +x page.html; mkfifo pipe
ln -s 3 out/latest; ln -s "$PWD/out/3/model" best; ln -s /etc/passwd secret; ln -s .. up
echo odd > 'a b%2F?#é
.txt'; echo raw > "$(printf 'caf\\351')"
echo ready; sleep 999
"""
FILES = "/remora/v1/jobs/j/files"


@pytest.fixture(params=["its own agent", "another agent"])
async def agent(request, start_agent):
    """The agent to ask about the running job `j`."""
    with Redis() as redis:
        agents = await start_fleet(redis, start_agent, "ab" if "another" in request.param else "a")
        await agents[0].submit(TREE, submission_id="j")
        await wait_for_output(agents[0], "j", "ready")
        await answers(agents[-1], FILES, 200, meanwhile=(404, 503))
        agents[-1].files = await directory_of(agents[0], "j")
        yield agents[-1]


async def read(agent, path, method="GET", **headers):
    """The path is sent as it is written."""
    url = URL(f"{agent.url}{FILES}/{path}", encoded=True)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    async with agent.session.request(method, url, headers=agent.auth | headers) as reply:
        return reply.status, await reply.read(), reply.headers


async def test_a_list_has_files_links_and_empty_directories(agent):
    files = await files_of(agent, "j")

    assert {path: (file["type"], file.get("target")) for path, file in files.items()} == {
        "a b%2F?#é\n.txt": ("file", None),
        "best": ("link", "out/3/model"),
        "caf\ufffd": ("file", None),
        "empty": ("directory", None),
        "out/3/model": ("file", None),
        "out/latest": ("link", "3"),
        "page.html": ("file", None),
        "secret": ("link", None),
        "up": ("link", None),
    }
    assert (files["out/3/model"]["size_bytes"], files["page.html"]["executable"]) == (10, True)
    assert list(await files_of(agent, "j", path="./out/")) == ["out/3/model", "out/latest"]
    assert list(await files_of(agent, "j", path="out/latest")) == ["out/latest/model"]
    assert list(await files_of(agent, "j", path="page.html")) == ["page.html"]
    assert (await read(agent, files["caf\ufffd"]["encoded_path"]))[1] == b"raw\n"
    assert (await read(agent, "a%20b%252F%3F%23%C3%A9%0A.txt"))[1] == b"odd\n"
    assert (await read(agent, "out/latest/model"))[1] == b"0123456789"


async def test_a_file_comes_whole_or_in_ranges_and_never_as_a_page(agent):
    async def part(**headers):
        status, body, answer = await read(agent, "out/3/model", **headers)
        return status, body, answer.get("Content-Range")

    status, body, headers = await read(agent, "page.html", Sec_Fetch_Mode="navigate")
    assert (status, body) == (200, b"<script>\n")
    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["Content-Disposition"].startswith("attachment")
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert headers["Content-Security-Policy"].startswith("sandbox")

    _, body, headers = await read(agent, "out/3/model", "HEAD")
    version = headers["ETag"]
    assert (body, headers["Content-Length"]) == (b"", "10")
    assert await part(Range="bytes=2-4") == (206, b"234", "bytes 2-4/10")
    assert await part(Range="bytes=-3") == (206, b"789", "bytes 7-9/10")
    assert await part(Range="bytes=8-99", If_Range=version) == (206, b"89", "bytes 8-9/10")
    assert await part(Range="bytes=10-") == (416, b"", "bytes */10")
    assert await part(Range="nonsense") == (200, b"0123456789", None)
    assert await part(If_None_Match=version) == (304, b"", None)
    (agent.files / "out/3/model").write_text("another")
    assert await part(Range="bytes=2-", If_Range=version) == (200, b"another", None)


async def test_no_path_link_or_mount_leads_outside(agent, dataset):
    (agent.files / "data").mkdir()
    mount = await asyncio.create_subprocess_exec("mount", "--bind", dataset, agent.files / "data")
    assert await mount.wait() == 0
    token = "../../agent-id"
    escapes = [
        token,
        token.replace("/", "%2F"),
        token.replace(".", "%2E"),
        "%2Fetc%2Fpasswd",
        "a%00",
    ]
    hidden = ["secret", "up", "pipe", "data/precious", "absent", "x" * 5000]

    assert [(await read(agent, path))[0] for path in escapes] == [400] * len(escapes)
    assert [(await read(agent, path))[0] for path in hidden] == [404] * len(hidden)
    for path, status in (("..", 400), ("/etc", 400), ("up", 404), ("data", 404), ("absent", 404)):
        assert (await agent.request("GET", FILES, params={"path": path})).status == status
    assert (await files_of(agent, "j"))["data"] == {"type": "mount"}
    assert (await read(agent, "out"))[0] == 400
    assert (await agent.request("GET", f"{FILES}/page.html", headers={})).status == 401


async def test_memory_follows_neither_a_files_size_nor_their_number(agent):
    with (agent.files / "large").open("wb") as file:
        file.truncate(300 * 2**20)
    for number in range(1200):
        os.mkdir(agent.files / f"empty/{number}")
    process = psutil.Process(agent.pid)
    before, most, size = process.memory_info().rss, 0, 0

    async with agent.session.get(f"{agent.url}{FILES}/large", headers=agent.auth) as reply:
        async for chunk in reply.content.iter_any():
            size, most = size + len(chunk), max(most, process.memory_info().rss)

    assert (size, most - before < 20 * 2**20) == (300 * 2**20, True)
    assert len(await files_of(agent, "j", path="empty")) == 1200
