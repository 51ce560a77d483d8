from soak.fleet import Fleet
from soak.run import Soak
from support.redis import Redis

# The kinds that take only a moment. `make soak` has the others, and the released agent.
KINDS = ["bad-text", "truncated-log", "cut-off"]


async def test_a_short_fault_run_finds_nothing(tmp_path):
    with Redis() as store:
        async with Fleet(store, tmp_path, new=2) as fleet:
            soak = Soak(fleet, seed=1, jobs=200, kills=6, kinds=KINDS)

            assert await soak.run(quick_audit=True) == []

    assert (soak.done["submits"], soak.done["agent kills"]) == (200, 6)
    assert all(soak.done[step] for step in ("stops", "deletes", "follows", "store freezes", *KINDS))
