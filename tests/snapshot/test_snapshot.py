"""The snapshot of one agent, with no Ray."""

import asyncio
import json
import time

from remora import Client
from remora.api import JobStatus
from support.plugins import write_plugins
from support.watching import (
    PATIENT,
    activity,
    etag,
    revalidate,
    snapshot,
    snapshot_where,
)

SECTIONS = {"cluster", "nodes", "jobs", "actors", "placement_groups", "serve", "packages"}
ALWAYS = {"schema_version", "generated_at", "missing", "stale", "truncated", "plugins"}

# While the file `hang` or `crash` exists beside it, the section does that.
MOODY = """
    from pathlib import Path
    HERE = Path(__file__).parent
    calls = []

    async def collect(agent):
        calls.append(1)
        while (HERE / "hang").exists():
            await asyncio.sleep(0.01)
        if (HERE / "crash").exists():
            raise OSError("the sensor is unplugged")
        return {"calls": len(calls)}

    @hookimpl
    def snapshot_sections():
        return [Section("moody", time_limit(None)(collect))]
"""


async def test_a_snapshot_has_every_section_keeps_keys_and_hides_secrets(agent):
    metadata = {"MY_key": "x", "snake_case": "é\n<b>"}
    runtime_env = {"env_vars": {"API_KEY": "hunter2"}}
    await agent.run("true", submission_id="Aa_bB", metadata=metadata, runtime_env=runtime_env)

    taken = await snapshot(agent)

    assert taken.keys() == SECTIONS | ALWAYS
    assert (taken["missing"], taken["stale"], taken["truncated"]) == ({}, {}, {})
    assert abs(taken["generated_at"] / 1000 - time.time()) < 60
    assert (taken["cluster"]["store"]["kind"], taken["cluster"]["ray"]) == ("embedded", None)
    [job], [node] = taken["jobs"]["submissions"], taken["nodes"]
    assert (job["id"], job["status"], job["node"]) == ("Aa_bB", "SUCCEEDED", node["name"])
    assert job["metadata"] == metadata
    assert job["runtime_env"] == {"env_vars": {"API_KEY": "<redacted>"}}
    assert {plugin["state"] for plugin in node["plugins"]} == {"running"}
    assert 0 < node["machine"]["memory_used_bytes"] < node["machine"]["memory_total_bytes"]
    assert 0 < node["machine"]["disk_used_bytes"] <= node["machine"]["disk_total_bytes"]


async def test_sections_are_picked_and_bad_queries_are_explained(agent):
    for query in ("sections=jobs,nodes", "sections=nodes&sections=jobs", "sections=jobs, nodes,"):
        assert (await snapshot(agent, query)).keys() == {"jobs", "nodes"} | ALWAYS
    for query, cause in {
        "sections=job": "there is no 'job'; did you mean 'jobs'?",
        "sections=rayjobs": "did you mean 'plugins.rayjobs'?",
        "section=jobs": "did you mean 'sections'?",
        "limit=0": "'limit'",
    }.items():
        reply = await agent.request("GET", f"/remora/v1/snapshot?{query}")
        assert (reply.status, cause in reply.text) == (400, True), reply.text


async def test_the_etag_holds_until_what_was_asked_for_changes(start_agent):
    # The machine that runs the tests is not idle, so its figures are tested on their own.
    agent = await start_agent(config=PATIENT + "[machine]\nenabled = false")
    await agent.run("true")
    tags = {query: await etag(agent, query) for query in ("", "sections=jobs", "sections=nodes")}

    assert [await revalidate(agent, tag, query) for query, tag in tags.items()] == [304] * 3
    await agent.submit("true")
    assert [await revalidate(agent, tag, query) for query, tag in tags.items()] == [200, 200, 304]


async def test_the_client_can_poll_with_an_etag(agent):
    client, path = Client(agent.url, token=agent.token), "/remora/v1/snapshot?sections=jobs"
    known = {"If-None-Match": await etag(agent, "sections=jobs")}

    with client.stream("GET", path, headers=known) as reply:
        assert (reply.headers["ETag"], list(reply)) == (known["If-None-Match"], [])
    await agent.run("true")
    assert client.get(path, headers=known)["jobs"]["counts"]["SUCCEEDED"] == 1


async def test_long_lists_are_cut_but_never_at_an_unfinished_job(start_agent):
    agent = await start_agent(config=PATIENT + "max_items = 3")
    await agent.submit("sleep 999", submission_id="oldest")
    for number in range(2):
        await agent.run("true", submission_id=f"short{number}")
    assert (await snapshot(agent))["truncated"] == {}
    for number in range(2, 9):
        await agent.run("true", submission_id=f"short{number}")

    for query, ids in {"limit=9": ["oldest", "short8", "short7"], "limit=1": ["oldest"]}.items():
        taken = await snapshot(agent, query)
        assert [job["id"] for job in taken["jobs"]["submissions"]] == ids
        assert taken["truncated"] == {"jobs.submissions": f"Only the first {len(ids)} are listed."}
        assert taken["jobs"]["counts"]["SUCCEEDED"] == 9


async def test_a_section_whose_plugin_is_off_is_present_and_named_as_missing(start_agent):
    off = ("serve", "runtime_env", "cluster", "machine", "jobs", "rayjob")
    agent = await start_agent(config=PATIENT + "".join(f"[{n}]\nenabled = false\n" for n in off))

    taken = await snapshot(agent)

    assert (taken["serve"], taken["packages"], taken["nodes"][0]["machine"]) == (None, None, None)
    assert taken["missing"] == {
        "serve": "This needs the plugin 'serve', which is switched off.",
        "packages": "This needs the plugin 'runtime_env', which is switched off.",
        "jobs.local": "This needs the plugin 'jobs', which is switched off.",
    }
    assert (await activity(agent))["is_active"] == "ERROR"


async def test_a_source_that_hangs_or_fails_is_named_and_the_rest_arrives(start_agent, tmp_path):
    (tmp_path / "hang").touch()
    agent = await start_agent(plugins=write_plugins(tmp_path, moody=MOODY))
    query = "sections=plugins.moody,cluster"

    taken = await snapshot(agent, query)
    assert taken["missing"] == {"plugins.moody": "Its source did not answer within 1.8 s."}
    assert (taken["plugins"], taken["cluster"]["store"]["kind"]) == ({"moody": None}, "embedded")

    (tmp_path / "hang").unlink()
    good = await snapshot_where(agent, lambda t: not (t["missing"] or t["stale"]), query)
    (tmp_path / "crash").touch()
    taken = await snapshot(agent, query)
    assert taken["plugins"] == good["plugins"]
    assert "the sensor is unplugged" in taken["stale"]["plugins.moody"]
    assert await revalidate(agent, await etag(agent, query), query) == 304


async def test_consumers_share_a_collection_but_not_one_that_began_before_them(
    start_agent, tmp_path
):
    (tmp_path / "hang").touch()
    agent = await start_agent(plugins=write_plugins(tmp_path, moody=MOODY))
    path = "/remora/v1/snapshot?sections=plugins.moody"

    # All give up on the first collection, and have asked for one more between them.
    await agent.get(path)
    await asyncio.gather(*(agent.get(path) for _ in range(50)))
    (tmp_path / "hang").unlink()

    assert (await agent.get(path))["plugins"]["moody"]["calls"] in (2, 3)


async def test_a_plugins_section_is_typed_cut_and_may_be_partial(start_agent, tmp_path):
    source = """
        import msgspec

        class Disks(msgspec.Struct):
            names: list[str]
            by_slot: dict[int, str]
            read_at: int

        async def disks(agent):
            found = Disks(["a", "b", "c"], {1: "a"}, time.time_ns())
            return Partial(found, missing={"nfs": "nfs://user:secret@filer is down."})

        async def odd(agent):
            return 1

        @hookimpl
        def snapshot_sections():
            return [Section("disks", disks, Disks, ("read_at",)), Section("odd", odd, complex)]
    """
    agent = await start_agent(config=PATIENT, plugins=write_plugins(tmp_path, disks=source))
    query = "sections=plugins&limit=2"

    taken = await snapshot(agent, query)

    assert (taken["plugins"]["disks"]["names"], taken["plugins"]["odd"]) == (["a", "b"], 1)
    assert taken["truncated"].keys() == {"plugins.disks.names"}
    assert taken["missing"] == {"plugins.disks.nfs": "nfs://<redacted>@filer is down."}
    assert await revalidate(agent, await etag(agent, query), query) == 304
    assert "Disks" in (await agent.get("/remora/v1/snapshot/schema.json"))["$defs"]


async def test_a_job_with_no_driver_is_activity_even_once_it_is_deleted(agent):
    idle = await activity(agent)
    assert (idle["is_active"], idle["reason"], idle["last_activity_at"]) == ("INACTIVE", None, None)
    id = await agent.submit("sleep 999")
    busy = await activity(agent)
    assert (busy["is_active"], "Unfinished jobs: 1" in busy["reason"]) == ("ACTIVE", True)

    await agent.stop(id)
    ended = (await agent.wait_until(id, "STOPPED"))["end_time"] / 1000
    await agent.request("DELETE", f"/api/jobs/{id}")

    after = await activity(agent)
    assert after["is_active"] == "INACTIVE"
    assert ended <= after["last_activity_at"] <= after["timestamp"]


async def test_the_old_shape_recases_keys_as_ray_did_but_loses_no_job(agent):
    runtime_env = {"env_vars": {"MY_VAR": "secret"}}
    await agent.run("true", submission_id="raysubmit_aB1c", runtime_env=runtime_env)
    for id in ("a_b", "aB", "a_B"):
        await agent.run("true", submission_id=id)

    reply = await agent.get("/api/snapshot?timeout=30")

    jobs = reply["data"]["snapshot"]["jobSubmission"]
    assert (reply["result"], reply["data"]["snapshot"]["jobs"]) == (True, {})
    assert {job["jobSubmissionId"] for job in jobs.values()} == {
        "raysubmit_aB1c",
        "a_b",
        "aB",
        "a_B",
    }
    assert jobs["raysubmitAb1C"]["runtimeEnv"] == {"envVars": {"MYVar": "<redacted>"}}


async def test_the_command_and_the_client_show_the_snapshot(agent):
    await agent.run("echo '\x1b[2J'", submission_id="first")
    await agent.submit("sleep 999", submission_id="second")

    people, scripts, wrong = await asyncio.gather(
        agent.cli("snapshot"),
        agent.cli("snapshot", "--json", "--sections", "jobs", "--limit", "1"),
        agent.cli("snapshot", "--sections", "node"),
    )
    typed = await asyncio.to_thread(Client(agent.url, token=agent.token).snapshot)

    assert (people.returncode, people.stderr) == (0, "")
    assert [line.split()[0] for line in people.stdout.splitlines()[-2:]] == ["second", "first"]
    assert "1 succeeded" in people.stdout
    assert "\x1b" not in people.stdout
    printed = json.loads(scripts.stdout)
    assert (printed.keys(), len(printed["jobs"]["submissions"])) == ({"jobs"} | ALWAYS, 1)
    assert (wrong.returncode, "did you mean 'nodes'?" in wrong.stderr) == (1, True)
    assert typed.jobs.submissions[1].status is JobStatus.SUCCEEDED
    assert typed.nodes[0].machine.cpus >= 1
