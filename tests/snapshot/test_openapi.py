"""The OpenAPI document and the snapshot's schema are valid, and true of real replies."""

import jsonschema
import openapi_spec_validator
import pytest

from support.plugins import write_plugins
from support.watching import snapshot, validate


async def test_real_replies_fit_the_document(agent):
    document = await agent.get("/remora/v1/openapi.json")
    openapi_spec_validator.validate(document)

    def check(value, content):
        schema = content["content"]["application/json"]["schema"]
        validate(value, {**schema, "components": document["components"]})

    async def call(method, path, **options):
        operation = document["paths"][path][method.lower()]
        if "json" in options:
            check(options["json"], operation["requestBody"])
        reply = await agent.request(method, path.format(id="mine"), **options)
        check(reply.json(), operation["responses"]["200"])

    job = {
        "entrypoint": "echo hi",
        "submission_id": "mine",
        "runtime_env": {"env_vars": {"A": "1"}},
    }
    await call("POST", "/api/jobs/", json=job)
    await agent.wait_until("mine", "SUCCEEDED")
    needs_ray = ("/api/v0/", "/api/serve/", "/remora/v1/ray-events", "/remora/v1/node/processes")
    readable = [
        path
        for path, methods in document["paths"].items()
        if "content" in methods.get("get", {"responses": {"200": {}}})["responses"]["200"]
        and "{" not in path.replace("jobs/{id}", "")
        and not path.startswith(needs_ray)
    ]
    assert {"/remora/v1/snapshot", "/api/snapshot", "/remora/v1/jobs/{id}"} < set(readable)
    for path in readable:
        await call("GET", path)
    await call("PUT", "/remora/v1/drain")
    await call("POST", "/api/jobs/{id}/stop")
    await call("DELETE", "/api/jobs/{id}")


async def test_a_plugins_routes_are_described(start_agent, tmp_path):
    source = """
        import msgspec

        class Job(msgspec.Struct):
            colour: str
            within: Duration | None = None

        @table.get("/things/{name:[a-z]{2,}}", query=Job, reply=list[Job], public=True)
        async def things(agent, request):
            "Some things."

        @table.post("/odd", body=complex, reply=lambda: None)
        async def odd(agent, request):
            pass
    """
    agent = await start_agent(plugins=write_plugins(tmp_path, things=source))

    document = await agent.get("/remora/v1/openapi.json")

    openapi_spec_validator.validate(document)
    things = document["paths"]["/things/{name}"]["get"]
    assert (things["summary"], things["tags"], things["security"]) == (
        "Some things.",
        ["things"],
        [],
    )
    parameters = [(p["name"], p["in"], p["required"]) for p in things["parameters"]]
    assert parameters == [
        ("name", "path", True),
        ("colour", "query", True),
        ("within", "query", False),
    ]
    assert "/odd" in document["paths"]


async def test_the_snapshots_schema_refuses_what_is_no_snapshot(agent):
    schema = await agent.get("/remora/v1/snapshot/schema.json")
    jsonschema.Draft202012Validator.check_schema(schema)
    taken = await snapshot(agent)

    for wrong in ({"nodes": [{}]}, {"serve": {}}, {"packages": [1]}, {"plugins": {"rayjobs": 1}}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(taken | wrong, schema)
