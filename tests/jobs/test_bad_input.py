"""Bad input gets one plain sentence, and nothing is stored."""

import asyncio
import json
import random
from urllib.parse import quote

import yarl

BAD_BODIES = [
    (b"[]", 400, "expected object, got array"),
    (b"not json", 400, "not JSON"),
    (b"", 400, "not JSON"),
    (b'{"entrypoint": "\xff"}', 400, "not JSON"),
    (b'{"entrypoint": "\\ud800"}', 400, "not JSON"),
    (b'{"entrypoint": "true", "entrypoint_num_cpus": NaN}', 400, "not JSON"),
    (b"[" * 100_000, 400, "nested"),
    (b" " * 2_000_000, 413, "limit"),
    (b"{}", 400, "'entrypoint'"),
    ({"entrypoint": "echo \0"}, 400, "entrypoint contains a NUL"),
    ({"entrypoint": " "}, 400, "entrypoint is empty"),
    ({"entrypoint": ["ls"]}, 400, "'entrypoint'"),
    ({"entrypoint": "é" * 70_000}, 413, "entrypoint is longer"),
    ({"entrypoint_num_cpus": -1}, 400, "'entrypoint_num_cpus'"),
    ({"entrypoint_num_gpus": True}, 400, "'entrypoint_num_gpus'"),
    ({"entrypoint_memory": 1.5}, 400, "'entrypoint_memory'"),
    ({"entrypoint_resources": {"disk": -1}}, 400, "'entrypoint_resources'"),
    ({"entrypoint_resources": {"CPU": 1}}, 400, "entrypoint_num_cpus"),
    ({"runtime_env": {"env_vars": {"A": 1}}}, 400, "env_vars"),
    ({"runtime_env": {"env_vars": {"A": "x" * 130_000}}}, 413, "runtime_env"),
    ({"metadata": {"a": 1}}, 400, "'metadata'"),
    ({"submision_id": "x"}, 400, "did you mean 'submission_id'"),
    *(
        ({"submission_id": id}, 400, "submission_id")
        for id in ("a/b", "../x", "..", "x" * 300, "a?b", "a#b", "a%2Fb", "a\nb", " a", "{a}")
    ),
    ({"job_id": "a/b"}, 400, "job_id"),
    ({"metadata": {"remora/priorty": "1"}}, 400, "did you mean 'remora/priority'"),
    ({"metadata": {"remora/priority": "high"}}, 400, "remora/priority"),
    ({"metadata": {"remora/backoff-limit": "-1"}}, 400, "remora/backoff-limit"),
    ({"metadata": {"remora/active-deadline-seconds": "0"}}, 400, "active-deadline-seconds"),
    ({"metadata": {"remora/delete-after-seconds": "inf"}}, 400, "delete-after-seconds"),
]


async def test_each_bad_body_is_refused_in_one_sentence(agent):
    for body, status, cause in BAD_BODIES:
        data = body if isinstance(body, bytes) else json.dumps({"entrypoint": "true", **body})
        reply = await agent.request("POST", "/api/jobs/", data=data)
        assert (reply.status, cause in reply.text) == (status, True), (cause, reply.text)
        assert "\n" not in reply.text
        assert reply.headers["Content-Type"].startswith("text/plain")
    not_gzip = {"data": b"plain", "headers": agent.auth | {"Content-Encoding": "gzip"}}
    assert (await agent.request("POST", "/api/jobs/", **not_gzip)).status == 400
    assert await agent.get("/api/jobs/") == []
    assert "Traceback" not in agent.output


async def test_input_at_the_limits_runs(agent):
    padding = "x" * (128 * 1024 - 1 - len("echo fits #"))
    metadata = {"notes": "y" * 120_000}
    assert await agent.run(f"echo fits #{padding}", metadata=metadata) == "fits\n"


async def test_unusual_ids_make_the_round_trip_on_every_route(agent):
    for id in ("x" * 256, "naïve 作业", "a+b=c&d;e", "-rf", "$(reboot)'\"<b>", "...", "01000000"):
        path = quote(id)
        assert await agent.submit("echo hi", submission_id=id) == id
        assert (await agent.wait_until(path, "SUCCEEDED"))["submission_id"] == id
        assert await agent.logs(path) == "hi\n"
        assert await agent.stop(path) is False
        assert (await agent.request("DELETE", f"/api/jobs/{path}")).json() == {"deleted": True}


async def test_a_duplicate_id_is_the_500_that_kuberay_expects_even_in_a_race(agent):
    body = {"entrypoint": "true", "submission_id": "once"}
    posts = [agent.request("POST", "/api/jobs/", json=body) for _ in range(10)]

    replies = sorted(await asyncio.gather(*posts), key=lambda reply: reply.status)

    assert [reply.status for reply in replies] == [200] + [500] * 9
    assert all("Please use a different submission_id" in reply.text for reply in replies[1:])


async def test_unknown_jobs_and_bad_queries_get_a_4xx(agent):
    for id in ("nobody", "%00", "%FF%FE", "%ED%A0%80", "x" * 5000):
        for method, tail in [("GET", ""), ("POST", "/stop"), ("DELETE", ""), ("GET", "/logs")]:
            url = yarl.URL(f"{agent.url}/api/jobs/{id}{tail}", encoded=True)
            async with agent.session.request(method, url, headers=agent.auth) as reply:
                assert reply.status == 404
    for query in ("limit=0", "status=DONE", "cursor=x", "metadata=x", "sinse=1", "since=1e30"):
        reply = await agent.request("GET", f"/remora/v1/jobs?{query}")
        assert (reply.status, query.partition("=")[0] in reply.text) == (400, True), reply.text


async def test_a_random_body_is_either_refused_or_stored_exactly(agent):
    chance = random.Random(7)
    texts = ["", " ", "true", "a/b", "\0", "é", "\n", "-1", "remora/priority", "env_vars", "CPU"]
    fields = [
        *("entrypoint", "submission_id", "job_id", "runtime_env", "metadata", "unknown"),
        *(f"entrypoint_{name}" for name in ("num_cpus", "memory", "resources", "label_selector")),
    ]

    def value(depth=2):
        kinds = [None, True, -1, 0, 0.5, 10**30, 1e308, *chance.choices(texts, k=7)]
        if depth and chance.random() < 0.5:
            return chance.choice([[value(depth - 1)], {chance.choice(texts): value(depth - 1)}, {}])
        return chance.choice(kinds)

    accepted = {}
    for _ in range(400):
        body = {"entrypoint": "true"} | {f: value() for f in chance.sample(fields, k=2)}
        reply = await agent.request("POST", "/api/jobs/", json=body)
        if reply.status == 200:
            accepted[reply.json()["submission_id"]] = (body["entrypoint"], body.get("metadata"))
        else:
            assert reply.status == 400 or reply.headers["X-Remora-Error"] == "duplicate_id", body

    stored = await agent.get("/api/jobs/")
    assert accepted
    assert {
        job["submission_id"]: (job["entrypoint"], job["metadata"]) for job in stored
    } == accepted
    assert "Traceback" not in agent.output
