from soak.run import CONFIG, Soak
from support.redis import Redis


async def test_a_short_fault_run_finds_nothing(start_agent, tmp_path):
    with Redis() as store:
        agent = await store.start_agent(start_agent, config=CONFIG)
        soak = Soak(agent, store, tmp_path, seed=1, jobs=200, kills=8)

        assert await soak.run() == []

    assert (soak.done["submits"], soak.done["agent kills"]) == (200, 8)
    assert all(soak.done[step] for step in ("stops", "deletes", "follows", "store freezes"))
