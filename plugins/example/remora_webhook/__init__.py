"""Tell a URL about each job that ends, with retries that outlast a restart of the agent."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

import aiohttp
import msgspec

from remora.api import Agent, Duration, JobEvent, Section, Settings, hookimpl

REMORA_API = 1


class WebhookSettings(Settings, frozen=True):
    url: str | None = None
    retries: int = 10
    first_delay: Duration = Duration(1)

    def __post_init__(self) -> None:
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError("url must start with http:// or https://")


@hookimpl
def settings_type() -> type[Settings]:
    return WebhookSettings


@hookimpl
def journal_migrations() -> list[str]:
    return ["CREATE TABLE webhook_outbox (id INTEGER PRIMARY KEY, body BLOB, tries INT, due REAL)"]


@hookimpl
async def job_changed(agent: Agent, event: JobEvent) -> None:
    if event.status.final and not event.deleted and (courier := agent.find(Courier)):
        insert = "INSERT INTO webhook_outbox (body, tries, due) VALUES (?, 0, ?)"
        await agent.journal.write((insert, [msgspec.json.encode(event), time.time()]))
        courier.has_mail.set()


class Courier:
    def __init__(self, agent: Agent, session: aiohttp.ClientSession, url: str) -> None:
        self.agent, self.session, self.url = agent, session, url
        self.settings = agent.settings(WebhookSettings)
        self.has_mail = asyncio.Event()

    async def run(self) -> None:
        while True:
            self.has_mail.clear()
            rows = self.agent.journal.read("SELECT * FROM webhook_outbox ORDER BY due LIMIT 1")
            wait = rows[0][-1] - time.time() if rows else None
            if wait is not None and wait <= 0:
                await self.deliver(*rows[0][:-1])
            else:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self.has_mail.wait(), wait)

    async def deliver(self, id: int, body: bytes, tries: int) -> None:
        problem = await self.post(body)
        if problem and tries < self.settings.retries:
            due = time.time() + min(self.settings.first_delay * 2 ** min(tries, 20), 3600)
            postpone = "UPDATE webhook_outbox SET tries = tries + 1, due = ? WHERE id = ?"
            await self.agent.journal.write((postpone, [due, id]))
            return
        if problem:
            self.agent.report(f"gave up on job {msgspec.json.decode(body)['id']}: {problem}")
        await self.agent.journal.write(("DELETE FROM webhook_outbox WHERE id = ?", [id]))

    async def post(self, body: bytes) -> str | None:
        """Return what went wrong, without the URL: a webhook's path is often its secret."""
        try:
            async with self.session.post(self.url, data=body, allow_redirects=False) as reply:
                return None if reply.status < 300 else f"HTTP {reply.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            return type(error).__name__


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    headers, timeout = {"Content-Type": "application/json"}, aiohttp.ClientTimeout(total=10)
    async with aiohttp.ClientSession(headers=headers, timeout=timeout) as session:
        if url := agent.settings(WebhookSettings).url:
            agent.provide(Courier, courier := Courier(agent, session, url))
            agent.supervise(courier.run)
        yield


@hookimpl
def snapshot_sections() -> list[Section]:
    async def backlog(agent: Agent) -> dict[str, int]:
        return {"waiting": agent.journal.read("SELECT count(*) FROM webhook_outbox")[0][0]}

    return [Section("webhook", backlog)]
