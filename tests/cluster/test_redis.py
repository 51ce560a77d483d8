"""Reaching Redis: addresses, passwords and TLS."""

import io
import secrets
import zipfile

import pytest

from remora.testing import eventually
from support.fleet import answers
from support.redis import Redis
from support.tls import Authority

PASSWORD = "s3cret/pass word"
ENCODED = "s3cret%2Fpass%20word"


@pytest.fixture(scope="module")
def guarded():
    users = ["--user", "fleet", "on", ">fleet-secret", "~remora:*", "+@all", "-@dangerous"]
    users += ["--user", "stranger", "on", ">stranger-secret", "~other:*", "+@all"]
    with Redis(*users, password=PASSWORD) as redis:
        yield redis


async def store_of(agent):
    return (await agent.get("/remora/v1/status"))["store"]


@pytest.mark.parametrize(
    "credentials", [f":{ENCODED}", "fleet:fleet-secret"], ids=["default", "user"]
)
async def test_password_in_the_address_reaches_no_log_reply_or_job(
    guarded, start_agent, credentials
):
    address = f"redis://{credentials}@127.0.0.1:{guarded.port}/3"
    agent = await start_agent(env={"REMORA_GCS_ADDRESS": address, "REMORA_LOG_LEVEL": "debug"})

    store = await store_of(agent)
    assert (store["kind"], store["problem"]) == ("redis", None)
    seen = await agent.run("env", submission_id=f"env-{len(credentials)}") + agent.output
    assert "PATH=" in seen
    assert "cret" not in seen + str(store)


async def test_password_can_come_from_a_file(guarded, start_agent, tmp_path):
    (tmp_path / "password").write_text(f"{PASSWORD}\r\n", encoding="utf-8-sig")
    agent = await guarded.start_agent(
        start_agent, config=f'[redis]\npassword_file = "{tmp_path}/password"'
    )

    assert (await store_of(agent))["problem"] is None
    assert "s3cret" not in await agent.run("env") + agent.output


@pytest.mark.parametrize(
    ("address", "config", "complaint"),
    [
        ("redis://{at}", "", "refuses this agent"),
        ("redis://:wrong-secret@{at}", "", "refuses this agent"),
        ("redis://stranger:stranger-secret@{at}", "", "refuses this agent"),
        ("redis://fleet:fleet-secret@{at}/99", "", "DB index is out of range"),
        ("redis://:half/secret@{at}", "", "percent-encode"),
        ("redis://{at}", 'password_file = "missing"', "cannot read [redis] password_file"),
        ("rediss://{at}", 'tls_ca = "missing"', "cannot load [redis] tls_ca"),
        ("redis://{at}", 'tls_ca = "ca.pem"', "must start with rediss://"),
    ],
)
async def test_wrong_set_up_ends_the_agent_with_one_line(
    guarded, start_agent, address, config, complaint
):
    address = address.format(at=f"127.0.0.1:{guarded.port}")
    agent = await start_agent("--gcs-address", address, config=f"[redis]\n{config}", wait=False)

    assert await agent.exited() != 0
    [line] = agent.output.splitlines()
    assert complaint in line
    assert "secret" not in line


async def test_agent_may_start_before_redis(start_agent):
    with Redis() as redis:
        redis.kill()
        agent = await redis.start_agent(start_agent)
        assert f"127.0.0.1:{redis.port}" in (await store_of(agent))["problem"]
        assert await agent.run("echo alone") == "alone\n"

        redis.start()

        await eventually(lambda: redis.call("DBSIZE"))
        assert (await store_of(agent))["problem"] is None


async def test_rediss_checks_the_server_and_shows_our_certificate(start_agent, tmp_path):
    ours, other = Authority(tmp_path / "ours"), Authority(tmp_path / "other")
    with Redis(tls=ours) as redis:
        trusting = await redis.start_agent(start_agent, config=f"[redis]\n{ours.settings}")
        doubting = await redis.start_agent(start_agent, config=f"[redis]\n{other.settings}")

        assert await trusting.run("echo safe", submission_id="claimed") == "safe\n"
        assert "certificate verify failed" in (await store_of(doubting))["problem"]


async def test_rediss_refuses_a_certificate_for_another_host(start_agent, tmp_path):
    authority = Authority(tmp_path / "tls", names="DNS:elsewhere.invalid")
    with Redis(tls=authority) as redis:
        agent = await redis.start_agent(start_agent, config=f"[redis]\n{authority.settings}")

        assert "mismatch" in (await store_of(agent))["problem"]


async def test_other_stores_do_not_load_the_redis_client(start_agent):
    agent = await start_agent(env={"PYTHONPROFILEIMPORTTIME": "1"})

    imported = {line.rpartition("|")[2].strip() for line in agent.output.splitlines()}
    assert "remora_plugins.redis.settings" in imported
    assert "redis" not in imported


async def test_a_package_that_redis_has_no_room_for_is_refused_and_blocks_nothing(start_agent):
    with Redis("--maxmemory", "8mb") as redis:
        agent = await redis.start_agent(start_agent)
        package = io.BytesIO()
        with zipfile.ZipFile(package, "w") as archive:
            archive.writestr("data", secrets.token_bytes(12 * 2**20))
        package.seek(0)

        reply = await agent.request("PUT", "/api/packages/gcs/_ray_pkg_big.zip", data=package)

        assert (reply.status, "maxmemory" in reply.text) == (503, True), reply.text[:300]
        assert redis.call("KEYS", "remora:1:upload:*") == []
        await answers(agent, "/api/gcs_healthz", 200)
        assert await agent.run("echo fine", submission_id="chosen") == "fine\n"
