"""The queue, deadlines, retries and draining, each across a kill -9 of the agent."""

import psutil

from remora.testing import eventually
from support.jobs import frames_of, record, survivors, wait_for_message, wait_for_output
from support.processes import shim_pid, until_exists


async def test_the_queue_runs_by_priority_then_arrival(start_agent, tmp_path):
    agent = await start_agent("--max-running-jobs", "1", config="[jobs]\nmax_queued = 5")
    await agent.wait_until(await agent.submit(until_exists(tmp_path / "go")), "RUNNING")
    for id, priority in [("low", -1), ("a", 0), ("never", 0), ("high", 5), ("b", 0)]:
        metadata = {"remora/priority": str(priority)}
        await agent.submit(f"echo {id} >> {tmp_path}/order", submission_id=id, metadata=metadata)
    full = await agent.request("POST", "/api/jobs/", json={"entrypoint": "true"})
    assert (full.status, "queue is full" in full.text) == (429, True)
    await wait_for_message(agent, "b", "position 4 of 5")

    await agent.stop("never")
    await agent.wait_until("never", "STOPPED")
    await agent.kill()
    await agent.start()

    await wait_for_message(agent, "b", "position 3 of 4")
    (tmp_path / "go").touch()
    await agent.wait_until("low", "SUCCEEDED")
    assert (tmp_path / "order").read_text().split() == ["high", "a", "b", "low"]


async def test_a_deadline_ends_the_tree_with_no_agent_there_and_is_not_retried(agent):
    metadata = {"remora/active-deadline-seconds": "3", "remora/backoff-limit": "5"}
    id = await agent.submit("(setsid sleep 999 &); echo ready; sleep 999", metadata=metadata)
    await wait_for_output(agent, id, "ready")
    shim = shim_pid(agent, (await record(agent, id))["uid"])

    await agent.kill()
    await eventually(lambda: not psutil.pid_exists(shim))
    await agent.start()

    job = await agent.wait_until(id, "FAILED")
    assert "active deadline of 3 s" in job["message"]
    assert job["end_time"] - job["start_time"] >= 2999
    assert (await agent.logs(id), await survivors(agent, id)) == ("ready\n", [])


async def test_a_deadline_also_counts_the_time_in_the_queue(start_agent):
    agent = await start_agent("--max-running-jobs", "1")
    await agent.submit("sleep 999")
    id = await agent.submit("echo ran", metadata={"remora/active-deadline-seconds": "0.2"})

    assert "deadline" in (await agent.wait_until(id, "FAILED"))["message"]
    assert await agent.logs(id) == ""


async def test_retries_keep_the_id_the_follower_and_each_attempt(start_agent):
    agent = await start_agent(config="[jobs]\nfirst_retry_delay = '100ms'")
    entrypoint = "echo try $REMORA_JOB_ATTEMPT; exit $((REMORA_JOB_ATTEMPT % 4))"
    lucky = await agent.submit(entrypoint, metadata={"remora/backoff-limit": "9"})
    unlucky = await agent.submit(entrypoint, metadata={"remora/backoff-limit": "1"})

    assert "".join(await frames_of(agent, lucky)) == "try 1\ntry 2\ntry 3\ntry 4\n"

    job = await record(agent, lucky)
    attempts = job["attempts"]
    assert (job["status"], [a["exit_code"] for a in attempts]) == ("SUCCEEDED", [1, 2, 3, 0])
    for before, after, delay in zip(attempts, attempts[1:], (100, 200, 400), strict=False):
        assert after["start_time"] - before["end_time"] >= delay
    assert (await agent.wait_until(unlucky, "FAILED"))["driver_exit_code"] == 2


async def test_a_waiting_retry_survives_a_kill_and_a_stop_ends_it(start_agent):
    agent = await start_agent(config="[jobs]\nfirst_retry_delay = '2s'")
    soon = await agent.submit("exit 1", metadata={"remora/backoff-limit": "1"})
    await wait_for_message(agent, soon, "Attempt 1 of 2 failed")
    await agent.kill()
    agent.config = "[jobs]\nfirst_retry_delay = '5m'"
    await agent.start()
    await agent.wait_until(soon, "FAILED")
    first, second = (await record(agent, soon))["attempts"]
    assert second["start_time"] - first["end_time"] >= 2000

    late = await agent.submit("exit 1", metadata={"remora/backoff-limit": "5"})
    assert (await wait_for_message(agent, late, "Attempt 1 of 6"))["status"] == "PENDING"
    await agent.stop(late)
    await agent.wait_until(late, "STOPPED")
    assert len((await record(agent, late))["attempts"]) == 1


async def test_a_drained_node_starts_nothing_until_it_is_undone(start_agent):
    agent = await start_agent("--max-running-jobs", "1")
    busy = await agent.submit("sleep 999")
    queued = await agent.submit("true")
    await agent.wait_until(busy, "RUNNING")

    state = (await agent.request("PUT", "/remora/v1/drain?stop=true")).json()

    assert (state["draining"], state["queued"]) == (True, 1)
    await agent.wait_until(busy, "STOPPED")
    await agent.kill()
    await agent.start()
    refused = await agent.request("POST", "/api/jobs/", json={"entrypoint": "true"})
    assert (refused.status, "drained" in refused.text) == (503, True)
    await wait_for_message(agent, queued, "drained")
    await agent.request("DELETE", "/remora/v1/drain")
    await agent.wait_until(queued, "SUCCEEDED")
