"""What users do during the run. Any step may meet an agent that has just been killed."""

import asyncio
import codecs
import contextlib
import json
import random

import aiohttp

from remora.testing import eventually
from soak.marks import Marks
from support.jobs import follow

FINAL = ("SUCCEEDED", "FAILED", "STOPPED")
BROKEN = (aiohttp.ClientError, ConnectionError, TimeoutError)


async def answer(agents, method, path, **options):
    """Ask agents at random until one gives an answer that is not "try again"."""

    async def answered():
        with contextlib.suppress(*BROKEN):
            reply = await random.choice(agents).request(method, path, **options)
            return reply.status != 503 and reply

    return await eventually(answered, 180)


class Users:
    """Each request goes to any of the agents, as through a load balancer."""

    def __init__(self, fleet):
        self.agents, self._new = fleet.agents, fleet.new
        self.marks = Marks(fleet.directory / "marks")
        self.finale = fleet.directory / "finale"

    async def answer(self, method, path, **options):
        return await answer(self.agents, method, path, **options)

    async def ask_about(self, plan, method, path):
        return await answer(self._agents_for(plan), method, path)

    def _agents_for(self, plan):
        return self._new if plan.needs_new_agent else self.agents

    async def submit(self, plan, agent=None):
        """As Ray's client does it, and then again as KubeRay does after an error."""
        agents = [agent] if agent else self.agents
        while not plan.acknowledged:
            if plan.package:
                path = f"/api/packages/gcs/{plan.package_name}"
                if (await self.answer("GET", path)).status == 404:
                    assert (await self.answer("PUT", path, data=plan.archive())).status == 200
            body = plan.request(self.marks, self.finale)
            reply = await answer(agents, "POST", "/api/jobs/", json=body)
            key_refused = reply.status == 400 and any(key in reply.text for key in plan.metadata)
            if key_refused and not set(agents) <= set(self._new):
                agents = self._new
            elif "different submission_id" in reply.text:
                # An earlier try has claimed the id, but its agent may die before it stores the job.
                plan.acknowledged = (await self.answer("GET", f"/api/jobs/{plan.id}")).status == 200
            else:
                plan.acknowledged = reply.status == 200
                expired = reply.status == 400 and plan.package_name in reply.text
                assert plan.acknowledged or expired, reply.text

    async def stop(self, plan):
        for job in plan.whole:
            job.stop_sent = True
        reply = await self.ask_about(plan, "POST", f"/api/jobs/{plan.id}/stop")
        assert reply.status == 200, reply.text

    async def read_ending(self, plan):
        for job in plan.whole:
            await self._read_one_ending(job)

    async def _read_one_ending(self, plan):
        async def get(path):
            return await self.ask_about(plan, "GET", path)

        async def has_ended_or_is_lost():
            reply = await get(f"/remora/v1/jobs/{plan.id}?wait=5")
            if reply.status == 404:
                return True
            if reply.json()["status"] in FINAL:
                plan.moved = bool(reply.json()["handed_from"])
                plan.log = (await get(f"/api/jobs/{plan.id}/logs")).json()["logs"]
                details = (await get(f"/api/jobs/{plan.id}")).json()
                # While the owner is down, its peers give the last status that it had published.
                if details["status"] in FINAL or "last known status" not in details["message"]:
                    plan.ending = details
            return plan.ending

        await eventually(has_ended_or_is_lost, 180)

    async def delete(self, plan):
        await self.read_ending(plan)
        reply = await self.answer("DELETE", f"/api/jobs/{plan.id}")
        assert reply.status in (200, 404), reply.text
        for job in plan.whole:
            job.deleted = True

    async def follow_text(self, plan):
        """As Ray's client does, take any close frame for the end of the job."""
        text, closed = "", False
        with contextlib.suppress(*BROKEN):
            async with follow(random.choice(self._agents_for(plan)), plan.id) as socket:
                while (message := await socket.receive()).type is aiohttp.WSMsgType.TEXT:
                    text += message.data
                closed = message.type is aiohttp.WSMsgType.CLOSE
        plan.followed.append((text, closed))

    async def follow_bytes(self, plan):
        received = bytearray()

        async def to_the_end():
            agent = random.choice(self._agents_for(plan))
            query = f"follow=true&offset={len(received)}"
            url = f"{agent.url}/remora/v1/jobs/{plan.id}/logs?{query}"
            with contextlib.suppress(*BROKEN):
                async with agent.session.get(url, headers=agent.auth) as response:
                    if response.status == 503:
                        return False
                    assert response.status == 200, await response.text()
                    async for chunk in response.content.iter_any():
                        received.extend(chunk)
                    return True

        await eventually(to_the_end, 3600)
        plan.followed.append((codecs.decode(received, errors="replace"), True))

    async def hang_up(self, plan, chance):
        """Send a part of a request, or all of it, and leave without the answer."""
        method, path, body = chance.choice(
            [
                ("POST", "/api/jobs/", json.dumps(plan.request(self.marks, self.finale)).encode()),
                ("PUT", f"/api/packages/gcs/dropped-{plan.id}.zip", plan.archive()),
                ("GET", "/api/jobs/", b""),
                ("GET", "/remora/v1/snapshot", b""),
            ]
        )
        agent = chance.choice(self.agents)
        plan.dropped_submit = method == "POST"
        head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
        whole = f"{head}Authorization: Bearer {agent.token}\r\n\r\n".encode() + body
        sent = whole[: len(whole) - chance.choice([0, 1, len(body) // 2, len(body) + 9])]
        with contextlib.suppress(ConnectionError):
            _, writer = await asyncio.open_connection(*agent.url[7:].split(":"))
            writer.write(sent)
            await asyncio.sleep(chance.random() / 100)
            writer.transport.abort()
