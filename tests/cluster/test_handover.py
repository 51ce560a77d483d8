"""A job moves to the agent that its resources are on, and runs exactly once whatever happens."""

import pytest

from remora.testing import eventually
from support.fleet import answers, listed, start_fleet, stored
from support.jobs import follow, frames_of, record, wait_for_message
from support.plugins import write_plugins

# Files in the test's directory steer it: `place` names the agent to pick, and while `hold-offers`
# exists, an agent that is offered a job waits before it decides.
PLACER = """
from pathlib import Path

HERE = Path(__file__).parent

class Placer:
    def __init__(self, agent):
        self.agent = agent

    async def reserve(self, job, explain):
        await self.agent.holds.take([Hold("placer", job.attempt_key, "seat")])
        while not job.handed_from:
            wanted = (HERE / "place").read_text()
            for node in await self.agent.require(Cluster).nodes():
                if node.name == wanted:
                    return Placement(agent_id=node.id, env={"SEAT": wanted})
            await asyncio.sleep(0.05)
        return Placement(agent_id=self.agent.id, env={"SEAT": self.agent.node_name})

@hookimpl
async def lifespan(agent):
    agent.provide(Reservations, Placer(agent))
    yield

@hookimpl
@time_limit(None)
async def accept_job(job):
    if job.handed_from:
        (HERE / "offered").touch()
        while (HERE / "hold-offers").exists():
            await asyncio.sleep(0.02)

@hookimpl
async def release_hold(agent, hold):
    with open(HERE / "released", "a") as file:
        print(agent.node_name, file=file)
"""


class Scene:
    def __init__(self, directory, a, b):
        self.directory, self.a, self.b = directory, a, b
        self.place("b")

    def place(self, name):
        (self.directory / "place").write_text(name)

    def lines(self, name):
        path = self.directory / name
        return path.read_text().split() if path.exists() else []

    async def submit(self, id="job", then="true"):
        entrypoint = f"echo $SEAT | tee -a {self.directory}/ran; {then}"
        await self.a.submit(entrypoint, submission_id=id, entrypoint_num_cpus=1)

    async def submit_and_hold_the_offer(self, then="true"):
        (self.directory / "hold-offers").touch()
        await self.submit(then=then)
        await eventually((self.directory / "offered").exists)

    def let_offers_through(self):
        (self.directory / "hold-offers").unlink()

    async def assert_ran_once_on(self, name):
        for agent in (self.a, self.b):
            await answers(agent, "/api/jobs/job/logs", 200)
            await agent.wait_until("job", "SUCCEEDED")
        await eventually(lambda: self.lines("released"))
        assert (self.lines("ran"), await self.a.logs("job")) == ([name], f"{name}\n")


@pytest.fixture
def options(tmp_path):
    plugins = write_plugins(tmp_path, placer=PLACER)
    return {"plugins": plugins, "config": "[resources]\nenabled = false"}


@pytest.fixture
async def scene(redis, start_agent, tmp_path, options):
    return Scene(tmp_path, *await start_fleet(redis, start_agent, "ab", **options))


async def test_a_job_moves_with_its_holds_its_id_and_its_followers(scene, redis, start_agent):
    [c] = await start_fleet(redis, start_agent, "c")
    scene.place("nowhere yet")
    await scene.submit()
    async with follow(scene.a, "job") as direct, follow(c, "job") as forwarded:
        scene.place("b")
        for socket in (direct, forwarded):
            assert [message.data async for message in socket] == ["b\n"]
            assert socket.close_code == 1000

    await scene.assert_ran_once_on("b")
    assert scene.lines("released") == ["b"]
    assert list(scene.a.state_dir.glob("logs/*")) == []
    for agent in (scene.a, scene.b, c):
        assert (await record(agent, "job"))["node"] == "b"
        assert await listed(agent) == [("job", "SUCCEEDED")]
    await eventually(lambda: [job["node"] for job in stored(redis, "job/").values()] == ["b"])

    await scene.a.kill()
    assert await frames_of(c, "job") == ["b\n"]
    assert (await c.request("DELETE", "/api/jobs/job")).status == 200
    await scene.a.start()
    assert (await scene.a.request("GET", "/api/jobs/job")).status == 404
    await eventually(lambda: not stored(redis, "id/"))
    await scene.b.kill()
    assert (await scene.a.request("GET", "/api/jobs/job")).status == 404
    assert await scene.a.run("echo again", submission_id="job") == "again\n"


async def test_a_refused_job_is_placed_anew(scene):
    await scene.b.request("PUT", "/remora/v1/drain")
    await scene.submit()
    await eventually(lambda: scene.lines("released"))
    scene.place("a")

    await scene.assert_ran_once_on("a")


@pytest.mark.parametrize("victim", ["a", "b"])
async def test_a_kill_in_mid_offer_runs_the_job_once(scene, victim):
    await scene.submit_and_hold_the_offer()
    await getattr(scene, victim).kill()
    scene.place("a")
    scene.let_offers_through()
    await getattr(scene, victim).start()

    await scene.assert_ran_once_on("b")


async def test_a_job_that_both_agents_have_is_listed_once(scene, redis, start_agent):
    [c] = await start_fleet(redis, start_agent, "c")
    await scene.submit_and_hold_the_offer()
    await eventually(lambda: any(job["handing_to"] for job in stored(redis, "job/").values()))
    await scene.a.kill()
    scene.let_offers_through()
    await eventually(lambda: scene.lines("released"))

    for agent in (scene.b, c):
        assert await listed(agent) == [("job", "SUCCEEDED")]
        assert [job["node"] for job in (await agent.get("/remora/v1/jobs"))["jobs"]] == ["b"]


async def test_a_job_that_has_run_is_not_pending_where_its_offer_is_still_open(
    scene, redis, start_agent, options
):
    [c] = await start_fleet(redis, start_agent, "c", **options)
    await scene.submit_and_hold_the_offer()
    await scene.a.kill()
    scene.let_offers_through()
    await eventually(lambda: scene.lines("released"))
    # An agent considers one offer at a time, so this one holds up a's repeated offer.
    (scene.directory / "offered").unlink()
    (scene.directory / "hold-offers").touch()
    await c.submit("true", entrypoint_num_cpus=1)
    await eventually((scene.directory / "offered").exists)
    await scene.a.start()

    for agent in (scene.a, c):
        assert (await agent.get("/api/jobs/job"))["status"] == "SUCCEEDED"
        assert await agent.logs("job") == "b\n"
    [waiting] = (await scene.a.get("/remora/v1/node/queue"))["waiting"]
    assert waiting["cause"] == "hand_over"


async def test_a_stop_in_mid_offer_reaches_the_new_owner(scene):
    await scene.submit_and_hold_the_offer(then="sleep 300")

    assert await scene.a.stop("job") is True
    scene.let_offers_through()

    await scene.a.wait_until("job", "STOPPED")
    assert await eventually(lambda: scene.lines("released")) == ["b"]


async def test_silence_is_no_refusal_until_the_agent_is_forgotten(scene):
    await scene.submit_and_hold_the_offer()
    await scene.b.kill()
    scene.place("a")

    job = await wait_for_message(scene.a, "job", "'b' is unreachable")
    assert (job["status"], scene.lines("ran")) == ("PENDING", [])

    await scene.a.request("DELETE", "/remora/v1/nodes/b")
    await scene.a.wait_until("job", "SUCCEEDED")
    assert scene.lines("ran") == ["a"]


async def test_an_agent_that_a_new_store_has_not_heard_of_is_not_taken_for_dead(scene, redis):
    id = (await scene.b.get("/remora/v1/status"))["id"]
    await scene.submit_and_hold_the_offer()
    await scene.b.kill()
    scene.place("a")
    redis.replace()

    await wait_for_message(scene.a, "job", f"remora nodes forget {id}")
    assert scene.lines("ran") == []

    assert (await scene.a.request("DELETE", f"/remora/v1/nodes/{id}")).status == 200
    await scene.a.wait_until("job", "SUCCEEDED")


async def test_a_moved_job_is_still_reached_through_its_first_agent_in_an_outage(scene, redis):
    await scene.submit(then="sleep 300")
    await scene.a.wait_until("job", "RUNNING")
    redis.kill()

    assert await scene.a.stop("job") is True
    await scene.a.wait_until("job", "STOPPED")


async def test_many_jobs_move_once_each_through_kills_and_stops(scene):
    ids = [f"job-{number:02}" for number in range(24)]
    for number, id in enumerate(ids):
        await scene.submit(id, then=f"echo {id} >> {scene.directory}/finished")
        if number % 3 == 0:
            assert (await scene.a.request("POST", f"/api/jobs/{id}/stop")).status in (200, 503)
        if number % 6 == 5:
            victim = scene.b if number % 12 == 5 else scene.a
            await victim.kill()
            await victim.start()

    async def all_ended():
        jobs = await listed(scene.a)
        return all(status in ("SUCCEEDED", "STOPPED") for _, status in jobs) and jobs

    jobs = await eventually(all_ended)
    assert [id for id, _ in jobs] == ids
    finished = scene.lines("finished")
    assert len(finished) == len(set(finished))
    assert {id for id, status in jobs if status == "SUCCEEDED"} <= set(finished)
    assert all(status == "SUCCEEDED" for n, (_, status) in enumerate(jobs) if n % 3)


SLOW_TO_ACCEPT = """
@hookimpl
@time_limit(None)
async def accept_job(agent):
    await asyncio.sleep(3.1)
"""


async def test_a_job_moves_though_its_packages_are_slow_to_fetch(redis, start_agent, tmp_path):
    # Slower than a route may be by default, and than many calls to a peer.
    config = "hook_timeout = 1\n[resources]\nenabled = false\n[cluster]\npeer_timeout = 0.3"
    plugins = write_plugins(tmp_path, placer=PLACER, slow=SLOW_TO_ACCEPT)
    agents = await start_fleet(redis, start_agent, "ab", plugins=plugins, config=config)
    scene = Scene(tmp_path, *agents)

    await scene.submit()

    await scene.assert_ran_once_on("b")
