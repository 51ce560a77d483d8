"""TLS on the agent's port and between agents, IPv6, and advertised addresses."""

import aiohttp
import pytest

from support.fleet import start_fleet, states
from support.jobs import frames_of
from support.redis import Redis
from support.tls import Authority


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls"))


async def assert_they_cooperate(a, b):
    assert await states(a) == await states(b) == {"a": "alive", "b": "alive"}
    id = await a.submit("echo over")
    assert await frames_of(b, id) == ["over\n"]
    assert await b.logs(id) == "over\n"


async def test_the_port_speaks_only_tls(start_agent, authority):
    agent = await start_agent(config=authority.settings)

    assert agent.url.startswith("https://")
    assert (await agent.request("GET", "/-/healthz", ssl=authority.client_context())).status == 200
    with pytest.raises(aiohttp.ClientConnectionError):
        await agent.session.get(agent.url.replace("https", "http"))
    assert await agent.run("echo still") == "still\n"
    assert "Traceback" not in agent.output


@pytest.mark.parametrize("key", ["tls_cert", "tls_ca"])
async def test_a_file_that_is_no_certificate_ends_the_agent(start_agent, tmp_path, key):
    (tmp_path / "notes").write_text("not PEM")
    agent = await start_agent(config=f'{key} = "{tmp_path}/notes"', wait=False)

    assert await agent.exited() == 78
    assert f"cannot load {key}" in agent.output


async def test_agents_talk_over_tls(redis, start_agent, authority):
    await assert_they_cooperate(
        *await start_fleet(redis, start_agent, "ab", config=authority.settings)
    )


async def test_a_peer_is_not_trusted_without_its_authority_or_under_another_name(
    redis, start_agent, authority, tmp_path
):
    misnamed = Authority(tmp_path / "tls", names="DNS:elsewhere.invalid")
    a = await redis.start_agent(start_agent, node="a", config=authority.settings)
    await redis.start_agent(start_agent, node="b", config=misnamed.settings)
    c = await redis.start_agent(start_agent, node="c", config=f'tls_ca = "{misnamed.ca}"')

    for agent, cause in ((a, "its certificate is not trusted"), (c, "mismatch")):
        _, b, _ = await agent.get("/remora/v1/nodes")
        assert b["state"] == "unreachable"
        assert cause in b["state_message"]


@pytest.mark.parametrize("tls", [False, True])
async def test_agents_and_redis_work_on_ipv6(start_agent, authority, tls):
    config = f"{authority.settings}[redis]\n{authority.settings}" if tls else ""
    with Redis(host="::1", tls=authority if tls else None) as redis:
        a, b = await start_fleet(redis, start_agent, "ab", "--listen", "[::1]:0", config=config)

        assert "://[::1]:" in a.url
        await assert_they_cooperate(a, b)


async def test_peers_use_the_advertised_address_also_with_auth_off(redis, start_agent):
    flags = ("--no-auth", "--advertise-address", "localhost")
    a, b = await start_fleet(redis, start_agent, "ab", *flags)

    nodes = await a.get("/remora/v1/nodes", headers={})
    assert [(node["url"], node["state"]) for node in nodes] == [
        (agent.url.replace("127.0.0.1", "localhost"), "alive") for agent in (a, b)
    ]
