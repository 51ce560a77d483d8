"""Ray's own clients, against two minimal nodes with an agent each."""

import os
from pathlib import Path

import pytest

from remora.testing import eventually
from support.processes import until_exists
from support.ray import Ray

BROWSER = {"User-Agent": "Mozilla/5.0"}


@pytest.fixture(scope="module")
def ray(open_shop):
    with Ray("minimal") as ray:
        ray.start_head()
        ray.add_node("side", '--resources={"desk": 1}')
        open_shop(ray)
        yield ray


@pytest.fixture
async def head(ray, start_agent, published):
    agent = await ray.start_agent(start_agent)
    await published(agent)
    return agent


@pytest.fixture
async def side(ray, start_agent, head):
    agent = await ray.start_agent(start_agent, node="side")
    node = await row(head, "nodes", "node_name", "side")

    async def reachable():
        reply = await head.request("GET", f"/api/v0/logs?node_id={node['node_id']}")
        return reply.status == 200

    await eventually(reachable)
    return agent


@pytest.fixture
def log_dir(ray):
    return ray.temp_dir / "session_latest" / "logs"


async def row(agent, resource, key, value, **options):
    params = {
        "filter_keys": key,
        "filter_predicates": "=",
        "filter_values": value,
        "detail": "True",
    }
    reply = await agent.get(f"/api/v0/{resource}", params=params, **options)
    [found] = reply["data"]["result"]["result"]
    return found


@pytest.mark.parametrize("client", ["minimal", "full"])
async def test_ray_list_shows_nodes_actors_and_placement_groups(ray, head, ray_cli, client):
    cli = ray_cli(client, ray)

    [node] = await cli.rows("nodes", "--filter=is_head_node=False", "--detail")
    [actor] = await cli.rows("actors", "--filter=class_name=clerk", "--detail")
    [group] = await cli.rows("placement-groups", "--filter=state!=REMOVED", "--detail")

    assert (node["node_name"], node["state"]) == ("side", "ALIVE")
    assert node["resources_total"]["desk"] == 1
    assert (actor["name"], actor["state"], actor["ray_namespace"]) == ("clerk", "ALIVE", "shop")
    assert (actor["node_id"], actor["is_detached"]) == (node["node_id"], True)
    assert (group["name"], group["state"]) == ("counter", "CREATED")
    assert group["bundles"][0]["unit_resources"] == {"CPU": 1}
    assert "class_name: Clerk" in await cli.text("get", "actors", actor["actor_id"])


async def test_ray_list_jobs_shows_submissions_and_drivers(ray, head, ray_cli):
    await head.run("true", submission_id="listed", metadata={"team": "a"})
    cli = ray_cli("full", ray)

    table = await cli.text("list", "jobs")
    [job] = await cli.rows("jobs", "--filter=submission_id=listed", "--detail")

    assert "DRIVER" in table
    assert "listed" in table
    assert (job["status"], job["metadata"]) == ("SUCCEEDED", {"team": "a"})


async def test_a_browser_sees_no_values_of_env_vars(head):
    await head.submit("true", submission_id="secret", runtime_env={"env_vars": {"KEY": "hush"}})

    for query in (("actors", "name", "clerk"), ("jobs", "submission_id", "secret")):
        assert "hush" in str(await row(head, *query))
        shown = str(await row(head, *query, headers=head.auth | BROWSER))
        assert "KEY" in shown
        assert "hush" not in shown


async def test_ray_logs_reads_an_actor_and_its_worker_on_another_node(ray, head, side, ray_cli):
    cli = ray_cli("minimal", ray)
    actor = await row(head, "actors", "name", "clerk")

    out = await cli.text("logs", "actor", "--id", actor["actor_id"], "--tail=1")
    err = await cli.text(
        "logs", "worker", f"--pid={actor['pid']}", f"--node-id={actor['node_id']}", "--err"
    )

    assert out.endswith("---\n\nsaid aloud\n")
    assert "said aside" in err
    assert "now find this agent" not in side.output


async def test_no_character_is_split_on_the_way_from_another_node(ray, head, side, ray_cli):
    await side.run("""python -c "print('a' + '€' * 3_000_000)" """, submission_id="wide")
    await eventually(lambda: _is_known(head, "wide"))
    cli = ray_cli("minimal", ray)
    node = await row(head, "nodes", "node_name", "side")
    expected = "a" + "€" * 3_000_000 + "\n"

    assert await cli.text("logs", "job", "--id=wide", "--tail=-1") == expected
    by_name = ("logs", "cluster", "job-driver-wi*", f"--node-id={node['node_id']}", "--tail=-1")
    assert await cli.text(*by_name) == expected


async def test_ray_logs_follows_a_job_on_another_node(ray, head, side, ray_cli, tmp_path):
    id = await side.submit(f"echo first; {until_exists(tmp_path / 'gate')}; echo last")
    await eventually(lambda: _is_known(head, id))

    async with ray_cli("full", ray).following("job", "--id", id) as follower:
        assert await follower.stdout.readline() == b"first\n"
        (tmp_path / "gate").touch()
        assert await follower.stdout.read() == b"last\n"
        assert await follower.wait() == 0


async def test_ray_logs_lists_and_follows_the_files_of_the_head(ray, head, ray_cli, log_dir):
    cli = ray_cli("minimal", ray)
    growing = log_dir / "growing.log"
    growing.write_text("old\n")

    assert "gcs_server:\n- gcs_server.err\n- gcs_server.out\n" in await cli.text("logs", "cluster")
    async with cli.following("cluster", "growing.log") as follower:
        assert await follower.stdout.readline() == b"old\n"
        with growing.open("a") as file:
            file.write("new\n")
        assert await follower.stdout.readline() == b"new\n"


async def test_only_files_in_the_log_directory_can_be_listed_or_read(head, log_dir, tmp_path):
    outside = tmp_path / "outside.txt"
    outside.write_text("private")
    (log_dir / "t-link").symlink_to(outside)
    (log_dir / "t-directory").symlink_to(tmp_path)
    (log_dir / "t-loop").symlink_to("t-loop")
    (log_dir / "t-inside").symlink_to("gcs_server.out")
    os.mkfifo(log_dir / "pipe")

    def ask(route, **params):
        return head.request("GET", f"/api/v0/{route}", params={"node_ip": "127.0.0.1", **params})

    climbing = os.path.relpath(outside, Path(log_dir).resolve())
    names = (str(outside), climbing, "t-link", "t-directory/outside.txt", "t-loop", "pipe", ".")
    for name in (*names, "a\0b", "x" * 5000):
        assert (await ask("logs/file", filename=name)).status == 404, name
    for glob in ("../*", f"{tmp_path}/*", "a**b", ".", "x" * 5000 + "/*"):
        assert (await ask("logs", glob=glob)).status == 400, glob
    assert (await ask("logs", glob="t-*")).json()["data"]["result"] == {"internal": ["t-inside"]}
    assert (await ask("logs", glob="t-directory/*")).json()["data"]["result"] == {}
    assert (await ask("logs/file", filename="t-inside")).status == 200


async def _is_known(agent, id):
    return (await agent.request("GET", f"/api/jobs/{id}")).status == 200
