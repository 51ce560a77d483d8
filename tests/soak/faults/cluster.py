"""Faults between the agents of the fleet, and between one of them and the store."""

import asyncio
import contextlib
import shutil
import signal
import socket

from remora.testing import eventually
from soak.faults.trial import in_time
from soak.proxy import Proxy
from soak.users import answer
from support.fleet import listed, states


async def clone(trial):
    """An agent that starts from a copy of a running one's state directory refuses to run."""
    original, gate = trial.agent, trial.gate("end")
    id = await trial.submit("job", gate.wait)
    await trial.expect(id, "RUNNING")
    options = {"config": original.config, "token": original.token, "env": original.env}
    copy = trial.spare_agent("copy", *original.flags, **options)
    # These records name the original's shims, which closing the copy would otherwise kill.
    trial.cleanup.callback(shutil.rmtree, copy.state_dir / "trees", ignore_errors=True)
    await asyncio.to_thread(_copy_state, original, copy.state_dir)

    copy.launch()

    try:
        async with in_time("the copy still runs"):
            code = await copy.exited()
    finally:
        await copy.kill()
    assert code != 0, "the copy exited with 0"
    assert "new identity" in copy.output, f"the copy said: {copy.output[-300:]}"
    gate.open()
    for agent in trial.fleet.agents:
        await trial.expect(id, "SUCCEEDED", agent)
    assert trial.runs(id) == 1, f"{id} ran {trial.runs(id)} times"


def _copy_state(agent, target):
    """Pause the agent, as a machine's snapshot does, so that the journal is copied whole."""
    agent.process.send_signal(signal.SIGSTOP)
    try:
        # Its jobs go on, and may remove a file that we were about to copy.
        with contextlib.suppress(shutil.Error):
            shutil.copytree(agent.state_dir, target, symlinks=True)
    finally:
        agent.process.send_signal(signal.SIGCONT)


async def cut_off(trial):
    """A job that an agent takes while it alone has no store is no 404 where it is listed."""
    fleet, agent, peer, gate = trial.fleet, trial.agent, trial.peer, trial.gate("end")
    proxy = await trial.cleanup.enter_async_context(Proxy(fleet.store.port))
    address = fleet.store.address.replace(f":{fleet.store.port}", f":{proxy.port}")
    async with fleet.restarted_with(agent, "--gcs-address", address):
        proxy.cut()
        # An id of our choice would need the store.
        id = await agent.submit(gate.wait)
        await trial.expect(id, "RUNNING")

        async def is_listed():
            return (id, "RUNNING") in await listed(peer)

        async with in_time(f"the peer does not list {id}"):
            await eventually(is_listed)
        for method, path in (("GET", f"/api/jobs/{id}"), ("POST", f"/api/jobs/{id}/stop")):
            reply = await peer.request(method, path)
            assert reply.status in (200, 503), f"{method} {path} gave {reply.status}"

        proxy.restore()
        (await answer([peer], "POST", f"/api/jobs/{id}/stop")).json()
        await trial.expect(id, "STOPPED", peer)


async def forget(trial):
    """An agent that cannot be reached, but whose heartbeats are fresh, cannot be forgotten."""
    fleet, peer, gate = trial.fleet, trial.peer, trial.gate("end")
    name = fleet.name_of(trial.agent)
    id = await trial.submit("job", gate.wait)
    await trial.expect(id, "RUNNING")
    # A port that is bound, and not listened on, refuses every connection.
    closed = trial.cleanup.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    address = f"127.0.0.1:{closed.getsockname()[1]}"
    async with fleet.restarted_with(trial.agent, "--advertise-address", address):

        async def is_unreachable():
            return (await states(peer))[name] == "unreachable"

        async with in_time(f"{name} is not shown as unreachable"):
            await eventually(is_unreachable)

        reply = await answer([peer], "DELETE", f"/remora/v1/nodes/{name}")

        assert reply.status == 409, f"forgetting {name} gave {reply.status}"
        await trial.expect(id, "RUNNING", peer)
    gate.open()
    await trial.expect(id, "SUCCEEDED", peer)
