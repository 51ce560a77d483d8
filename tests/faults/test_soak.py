from soak.fleet import Fleet
from soak.marks import Limit, Marks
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
    assert all(soak.done[step] for step in ("arrays", "elements", "bursts"))


def test_the_audit_sees_a_limit_exceeded_and_accuses_no_job_that_was_killed(tmp_path):
    def excesses(*lines):
        (tmp_path / "marks").write_text("".join(f"{line} node\n" for line in lines))
        return Marks(tmp_path / "marks").excesses(lambda id, node: [Limit("CPU", 2, 1.5)])

    assert excesses("begin a", "end a", "begin killed", "begin b", "end b") == []
    assert excesses("begin a", "begin b", "end a") == ["CPU is 2, and had {'a': 1.5, 'b': 1.5}"]
