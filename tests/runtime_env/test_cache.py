"""What stays in the cache and what goes, and fields and schemes of other plugins."""

import json
import random
import subprocess

import pytest

from remora.testing import eventually
from support.jobs import in_journal
from support.packages import cached, failure, upload, zip_of
from support.plugins import write_plugins
from support.processes import until_exists
from support.redis import Redis


def module(directory, name, size=0):
    """Return a runtime_env whose one module unpacks to `size` bytes."""
    (directory / f"{name}.zip").write_bytes(zip_of({f"{name}.py": "#" * size}))
    return {"py_modules": [f"file://{directory}/{name}.zip"]}


async def unpacked_names(agent):
    return [entry["label"].rpartition("/")[2] for entry in await cached(agent, "files")]


async def test_unused_entries_go_oldest_first_and_one_in_use_never(start_agent, tmp_path):
    agent = await start_agent(config='[runtime_env]\ncache_size = "350KB"')
    held, old, used, new = (module(tmp_path, n, 100_000) for n in ("held", "old", "used", "new"))
    running = await agent.submit(
        f"{until_exists(tmp_path / 'go')}; python -c 'import held'", runtime_env=held
    )
    await agent.wait_until(running, "RUNNING")
    for env in (used, old, used):
        await agent.run("true", runtime_env=env)
        # An entry's time of use is that of its release, which comes a moment after the job's end.
        await eventually(lambda: not in_journal(agent, "SELECT 1 FROM holds WHERE released"))
    await agent.kill()
    await agent.start()

    await agent.run("true", runtime_env=new)

    async def trimmed():
        return await unpacked_names(agent) == ["held.zip", "used.zip", "new.zip"]

    await eventually(trimmed)
    await agent.request("POST", "/remora/v1/cache/prune")
    assert await unpacked_names(agent) == ["held.zip"]
    (tmp_path / "go").touch()
    await agent.wait_until(running, "SUCCEEDED")


async def test_a_start_removes_the_caches_own_leftovers_and_nothing_else(agent):
    cache = agent.state_dir / "cache"
    for name in ("0123456789abcdef", "removed-0123456789abcdef", "lost+found", "datasets"):
        (cache / name).mkdir()

    await agent.restart()

    # A leftover gets a new name before it goes, so the old ones say nothing of the end.
    await eventually(lambda: len(list(cache.iterdir())) <= 2)
    assert {path.name for path in cache.iterdir()} == {"lost+found", "datasets"}


async def test_jobs_run_with_no_room_for_a_cache_at_all(start_agent):
    agent = await start_agent(config="[runtime_env]\ncache_size = 0")
    env = {"working_dir": await upload(agent, {"a": "here"})}

    assert [await agent.run("cat a", runtime_env=env) for _ in range(3)] == ["here"] * 3
    await eventually(lambda: not list((agent.state_dir / "cache").iterdir()))


async def test_the_cli_lists_and_prunes(agent, tmp_path):
    env = module(tmp_path, "tool", 2048)
    await agent.run("true", runtime_env=env)

    table = (await agent.cli("cache", "list")).stdout.splitlines()
    assert table[0].split()[:2] == ["KEY", "SIZE"]
    assert [row for row in table if "2.0 KiB" in row and row.endswith(env["py_modules"][0])]
    assert (
        json.loads((await agent.cli("cache", "prune", "--keep=1MB", "--json")).stdout)["removed"]
        == []
    )
    assert "a size like" in (await agent.cli("cache", "prune", "--keep=lots")).stderr
    assert (await agent.cli("cache", "prune")).stdout.startswith("Removed 2 entries, 2.")
    assert json.loads((await agent.cli("cache", "list", "--json")).stdout)["entries"] == []
    assert await agent.run("python -c 'import tool'", runtime_env=env) == ""


@pytest.fixture
def small_cache(tmp_path):
    cache = tmp_path / "agent1/state/cache"
    cache.mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", cache]).returncode:
        pytest.skip("mounting a tmpfs is not allowed here")
    yield cache
    subprocess.run(["umount", "--lazy", cache], check=True)


async def test_a_full_disk_leaves_no_half_entry(small_cache, agent, tmp_path):
    env = module(tmp_path, "large", 600_000)
    (small_cache / "filler").write_bytes(bytes(600_000))

    assert "No space left on device" in await failure(agent, env)
    reply = await agent.request("PUT", "/api/packages/gcs/a.zip", data=random.randbytes(600_000))
    assert reply.status == 507
    assert [entry["kind"] for entry in await cached(agent)] == ["download"]
    assert len(list(small_cache.iterdir())) == 2

    (small_cache / "filler").unlink()
    assert await agent.run("wc -c <$PYTHONPATH/large.py", runtime_env=env) == "600000\n"


async def test_a_full_disk_is_not_taken_for_an_outage_of_the_store(small_cache, start_agent):
    with Redis() as redis:
        full, other = [await redis.start_agent(start_agent, node=node) for node in "ab"]
        uri = await upload(other, {"a": random.randbytes(2_000_000)})

        body = {"entrypoint": "true", "runtime_env": {"working_dir": uri}}
        reply = await full.request("POST", "/api/jobs/", json=body)

        assert (reply.status, "disk is full" in reply.text) == (507, True)
        assert "cannot be reached" not in full.output


EXTENSIONS = """
    import zipfile

    async def check(agent, times, job):
        if times > 3:
            raise BadRequest("The greeting is too long.")

    async def greet(agent, times, setup):
        async def build(step):
            await step.run("Greeting", "sh", "-c", f"echo building; yes hi | head -{times} >text")

        setup.env["GREETING"] = str(await setup.cached(f"greeting {times}", "hi", build) / "text")

    async def fetch(agent, download):
        with zipfile.ZipFile(download.target, "w") as archive:
            archive.writestr("name", download.uri)
        return Fetched()

    async def crash(agent, value, setup):
        1 / 0

    @hookimpl
    def runtime_env_fields():
        yield RuntimeEnvField("greeting", int, check, greet)
        yield RuntimeEnvField("crash", set_up=crash)

    @hookimpl
    def uri_schemes():
        return [UriScheme("echo", fetch)]
"""
FAILED = """
    @hookimpl
    def runtime_env_fields():
        return [RuntimeEnvField("orphan")]

    @hookimpl
    async def lifespan():
        raise RuntimeError("no licence")
        yield
"""


async def test_other_plugins_add_fields_and_schemes(start_agent, tmp_path):
    agent = await start_agent(plugins=write_plugins(tmp_path, more=EXTENSIONS, broken=FAILED))
    env = {"greeting": 2, "working_dir": "echo://x"}

    assert await agent.run("cat $GREETING name", runtime_env=env) == "building\nhi\nhi\necho://x"
    assert await agent.run("cat $GREETING", runtime_env=env) == "hi\nhi\n"
    for value, cause in ((4, "too long"), ("2", "'greeting': expected int")):
        body = {"entrypoint": "true", "runtime_env": {"greeting": value}}
        reply = await agent.request("POST", "/api/jobs/", json=body)
        assert (reply.status, cause in reply.text) == (400, True)
    for field, cause in (("orphan", "no licence"), ("crash", "In the plugin 'more'")):
        job = await agent.wait_until(await agent.submit("true", runtime_env={field: 1}), "FAILED")
        assert cause in job["message"]
    assert (await agent.plugin("runtime_env"))["last_error"] is None


IMPATIENT = """
    async def interrupt(agent, value, setup):
        async def build(step):
            await step.run("Waiting", "sh", "-c", "touch $0; sleep 60", started)

        started = setup.directory / "started"
        for work in (lambda: build(setup), lambda: setup.cached("slow", "slow", build)):
            for once_started in (False, True):
                started.unlink(missing_ok=True)
                task = asyncio.create_task(work())
                while once_started and not started.exists():
                    await asyncio.sleep(0.01)
                while not task.done():
                    await asyncio.sleep(0)
                    task.cancel()

    @hookimpl
    def runtime_env_fields():
        return [RuntimeEnvField("interrupt", set_up=interrupt)]

    @table.get("/holds")
    async def holds(agent, request):
        return [hold.owner for hold in agent.holds.held(plugin="runtime_env")]

    @table.post("/holds/{owner}")
    async def take(agent, request):
        await agent.holds.take([Hold("runtime_env", request.match_info["owner"], "cache", "key")])
"""


async def test_no_hold_outlives_work_that_was_cut_short(start_agent, tmp_path):
    agent = await start_agent(plugins=write_plugins(tmp_path, impatient=IMPATIENT))

    async def nothing_is_held():
        return await agent.get("/holds") == []

    await agent.run("true", runtime_env={"interrupt": 1})
    await eventually(nothing_is_held)

    # As a power cut leaves them: in the journal, with no file beside them.
    for owner in ("helper-1", "build-1", "worker-1"):
        await agent.request("POST", f"/holds/{owner}")
    assert len(await agent.get("/holds")) == 3
    await agent.restart()
    await eventually(nothing_is_held)
