async def test_a_job_runs_and_its_output_is_kept(agent):
    assert await agent.run("echo one; echo two >/dev/stderr; echo three") == "one\ntwo\nthree\n"
