"""The state API of an agent that stands alone."""

import json

import pytest

from support.processes import until_exists


async def listed(agent, *filters, **params):
    names = ("filter_keys", "filter_predicates", "filter_values")
    query = [pair for parts in filters for pair in zip(names, parts, strict=True)]
    return (await agent.get("/api/v0/jobs", params=[*query, *params.items()]))["data"]["result"]


async def test_jobs_are_counted_before_the_filter_and_before_the_limit(agent):
    for id, code in (("a", 0), ("b", 1), ("c", 0)):
        await agent.submit(f"exit {code}", submission_id=id)
        await agent.wait_until(id, "FAILED" if code else "SUCCEEDED")

    page = await listed(agent, ("STATUS", "=", "succeeded"), limit="1")

    assert (page["total"], page["num_after_truncation"], page["num_filtered"]) == (3, 3, 2)
    assert [job["submission_id"] for job in page["result"]] == ["c"]
    for filters, ids in [
        ([("status", "!=", "FAILED"), ("submission_id", "!=", "c")], ["a"]),
        ([("submission_id", "=", "B")], ["b"]),
        ([("submission_id", "=", "b"), ("status", "=", "RUNNING")], []),
        ([("job_id", "=", "None")], []),
    ]:
        assert [job["submission_id"] for job in (await listed(agent, *filters))["result"]] == ids


async def test_what_cannot_be_answered_is_refused_in_the_envelope_that_the_client_reads(agent):
    for path, status, cause in [
        ("jobs?limit=10001", 400, "'limit'"),
        ("jobs?filter_keys=stat&filter_predicates==&filter_values=x", 400, "'status'?"),
        ("jobs?filter_keys=status&filter_predicates=<&filter_values=x", 400, "filter_predicates"),
        ("jobs?filter_keys=status", 400, "each filter needs"),
        ("nodes", 501, "no Ray cluster"),
        *((path, 501, "no Ray cluster") for path in ("tasks", "objects", "cluster_events")),
        ("tasks/timeline", 501, "no Ray cluster"),
        ("tasks/summarize?summary_by=colour", 400, "'summary_by'"),
        ("delay/1", 501, "does not serve /api/v0/delay/1"),
        ("logs", 400, "node_id or a node_ip"),
    ]:
        reply = await agent.request("GET", f"/api/v0/{path}")
        body = json.loads(reply.body)
        assert (reply.status, body["result"]) == (status, False), path
        assert cause in body["msg"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("lines=1", "\x1b[31mtwo\x1b[0m\n"),
        ("lines=-1&filter_ansi_code=True", "one\ntwo\n"),
        ("lines=0", ""),
    ],
)
async def test_a_job_log_is_cut_and_filtered_as_asked(agent, query, expected):
    await agent.run(r"printf 'one\n\033[31mtwo\033[0m\n'", submission_id="j")

    reply = await agent.request("GET", f"/api/v0/logs/file?submission_id=j&{query}")

    assert (reply.status, reply.text) == (200, expected)


async def test_following_a_job_ends_with_the_job(agent, tmp_path):
    id = await agent.submit(f"echo first; {until_exists(tmp_path / 'gate')}; echo last")

    url = f"{agent.url}/api/v0/logs/stream?submission_id={id}"
    async with agent.session.get(url, headers=agent.auth) as stream:
        assert await stream.content.readline() == b"first\n"
        (tmp_path / "gate").touch()
        assert await stream.read() == b"last\n"
