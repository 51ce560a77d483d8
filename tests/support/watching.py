"""Reading snapshots and event streams, and holding replies to the agent's own schemas."""

import asyncio
import contextlib
import json
import subprocess

import jsonschema
from prometheus_client.parser import text_string_to_metric_families

from remora.testing import eventually

# For tests of what a snapshot holds, which must not depend on how busy the machine is.
PATIENT = '[snapshot]\npatience = "60s"\n'


async def snapshot(agent, query=""):
    """Return a snapshot, which must fit the schema that the agent gives out."""
    taken = await agent.get(f"/remora/v1/snapshot?{query}")
    validate(taken, await agent.get("/remora/v1/snapshot/schema.json"))
    return taken


async def snapshot_where(agent, condition, query=""):
    async def met():
        taken = await snapshot(agent, query)
        return condition(taken) and taken

    return await eventually(met)


async def revalidate(agent, tag, query=""):
    """Return the status of a request that carries an ETag."""
    headers = {**agent.auth, "If-None-Match": tag}
    return (await agent.request("GET", f"/remora/v1/snapshot?{query}", headers=headers)).status


async def etag(agent, query=""):
    return (await agent.request("GET", f"/remora/v1/snapshot?{query}")).headers["ETag"]


async def scrape(agent):
    """Return the samples by name and label values. promtool must have nothing to say of them."""
    text = (await agent.request("GET", "/metrics")).text
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


async def activity(agent):
    return (await agent.get("/api/component_activities"))["driver"]


def validate(value, schema):
    """Also fails on a field that the schema does not describe."""
    jsonschema.Draft202012Validator(_closed(schema)).validate(value)


def _closed(schema):
    if isinstance(schema, list):
        return [_closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    closed = {key: _closed(item) for key, item in schema.items()}
    is_record = schema.get("type") == "object" and "properties" in schema
    return closed | {"additionalProperties": False} if is_record else closed


class Stream:
    """`last_id` is what a consumer would resume from."""

    def __init__(self, response):
        self._content = response.content
        self.last_id = None

    async def next(self):
        """Return the kind and the data of the next event."""
        async with asyncio.timeout(60):
            while (frame := await self._content.readuntil(b"\n\n")).startswith(b":"):
                pass
        fields = dict(line.split(": ", 1) for line in frame.decode().strip().split("\n"))
        self.last_id = fields["id"]
        return fields["event"], json.loads(fields["data"])

    async def until(self, kind):
        while (event := await self.next())[0] != kind:
            pass
        return event[1]

    async def jobs_until(self, *ids):
        """Return each job's events, once these jobs have succeeded. A reset fails the test."""
        events, waiting = {}, set(ids)
        while waiting:
            kind, data = await self.next()
            assert kind != "reset", data
            if kind == "job":
                events.setdefault(data["id"], []).append(data)
                waiting -= {data["id"]} if data["status"] == "SUCCEEDED" else set()
        return events

    async def statuses_until(self, *ids):
        events = await self.jobs_until(*ids)
        return {id: [event["status"] for event in events[id]] for id in events}


@contextlib.asynccontextmanager
async def subscribe(agent, after=None, first="ready"):
    headers = agent.auth | ({"Last-Event-ID": after} if after else {})
    async with agent.session.get(f"{agent.url}/remora/v1/events", headers=headers) as response:
        assert (response.status, response.content_type) == (200, "text/event-stream")
        stream = Stream(response)
        assert (await stream.next())[0] == first
        yield stream


async def current_event_id(agent):
    async with subscribe(agent) as stream:
        return stream.last_id
