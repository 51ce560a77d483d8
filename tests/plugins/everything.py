"""A plugin that implements every hook, as an outside author would. test_hooks.py drives it."""

import asyncio
import contextlib
import os
import zipfile

import click
import msgspec

from remora.api import (
    BadRequest,
    Duration,
    Fetched,
    Hold,
    JobPatch,
    Metric,
    PolicyKey,
    Routes,
    RuntimeEnvField,
    Section,
    Settings,
    UriScheme,
    hookimpl,
    only_for,
    pass_client,
    read_body,
)

REMORA_API = 1

table = Routes()
NAP = PolicyKey("remora/nap", float, "a number of seconds")


class EverythingSettings(Settings, frozen=True):
    colour: str = "grey"
    period: Duration = Duration(0.05)


class Seen(list):
    """What has happened to this plugin, in order."""


class Note(msgspec.Struct, forbid_unknown_fields=True):
    text: str


@hookimpl
def settings_type():
    return EverythingSettings


@hookimpl
def journal_migrations():
    scripts = ["CREATE TABLE everything_notes (text TEXT)"]
    return scripts + os.environ.get("FURTHER_MIGRATION", "").splitlines()


@hookimpl
def routes():
    return table


@table.get("/everything/seen", reply=list[str])
async def seen(agent, request):
    return list(agent.require(Seen))


@table.post("/everything/notes", body=Note)
async def add_note(agent, request):
    note = await read_body(request, Note)
    await agent.journal.write(("INSERT INTO everything_notes (text) VALUES (?)", [note.text]))


@table.get("/everything/notes")
async def notes(agent, request):
    return agent.journal.read("SELECT * FROM everything_notes")


@table.get("/everything/colour", public=True)
async def colour(agent, request):
    return agent.settings(EverythingSettings).colour


@table.get("/everything/store")
async def use_store(agent, request):
    await agent.store.put("everything", b"kept")
    return (await agent.store.get("everything")).decode()


@hookimpl
def cli_commands():
    @click.command("colour")
    @pass_client
    def show_colour(client):
        """Show the agent's colour."""
        click.echo(client.get("/everything/colour"))

    return [show_colour]


@hookimpl
def locate_agent(address):
    return os.environ.get("AGENT_BEHIND_THE_ADDRESS")


@hookimpl
def policy_keys():
    return [NAP]


@hookimpl
def runtime_env_fields():
    async def accept(agent, count, job):
        if count > 3:
            raise BadRequest("At most 3 stars.")

    async def set_up(agent, count, setup):
        setup.env["STARS"] = "*" * count

    return [RuntimeEnvField("stars", int, accept, set_up)]


@hookimpl
def uri_schemes():
    async def fetch(agent, download):
        with zipfile.ZipFile(download.target, "w") as archive:
            archive.writestr("origin.txt", download.uri)
        return Fetched(version="1")

    return [UriScheme("vault", fetch), UriScheme("s3", fetch)]


@hookimpl
def snapshot_sections():
    async def collect(agent):
        return {"snake_case": 1, "camelCase": agent.plugin}

    return [Section("everything", collect)]


class MemoryStore:
    kind, shared, blobs = "memory", False, None

    def __init__(self):
        self.values = {}

    async def ping(self):
        pass

    async def get(self, key):
        return self.values.get(key)

    async def put(self, key, value, *, overwrite=True):
        new = key not in self.values
        if new or overwrite:
            self.values[key] = value
        return new


@hookimpl
def open_store(address):
    @contextlib.asynccontextmanager
    async def opened():
        yield MemoryStore()
        print("store closed", flush=True)

    return opened() if address == "memory://" else None


@hookimpl
async def lifespan(agent):
    seen = Seen(["lifespan"])
    agent.provide(Seen, seen)

    async def tick():
        if seen.count("tick") < 3:
            seen.append("tick")

    agent.supervise(tick, every=agent.settings(EverythingSettings).period)
    yield
    print("torn down", flush=True)


@hookimpl
async def recover(agent):
    await asyncio.sleep(0.1)  # Long enough for a task or a request to get ahead, if one could.
    agent.require(Seen).append("recover")


@hookimpl
@only_for(NAP)
def annotate_job(job):
    return {"wakes": job.start_time + NAP.of(job) * 1000}


@hookimpl
async def accept_job(agent, job):
    if "forbidden" in job.entrypoint:
        raise BadRequest("That command is forbidden here.")
    if seat := (job.metadata or {}).get("seat"):
        return [Hold(agent.plugin, job.uid, "seat", seat)]
    return None


@hookimpl
async def before_queue(job, explain):
    if seconds := NAP.of(job):
        explain(f"It naps for {seconds:g} s.")
        await asyncio.sleep(seconds)


@hookimpl
async def prepare_job(job, launch):
    return JobPatch(env={"PREPARED": f"{launch.env['REMORA_JOB_ID']} try {job.attempt}"})


@hookimpl
async def after_attempt(agent, job, attempt, directory):
    agent.require(Seen).append(f"try {attempt.number} of {job.id} left {os.listdir(directory)}")


@hookimpl
async def job_changed(agent, event):
    agent.require(Seen).append(f"{event.id} {'deleted' if event.deleted else event.status}")


@hookimpl
async def release_hold(agent, hold):
    if os.environ.get("REFUSE_RELEASE"):
        raise ConnectionError("the licence server is away")
    agent.require(Seen).append(f"released {hold.kind} {hold.key}")


@hookimpl
async def node_report(agent):
    return {"colour": agent.settings(EverythingSettings).colour}


@hookimpl
async def metrics():
    return [Metric("everything_answer", 42, "The answer.", labels={"to": "life"})]
