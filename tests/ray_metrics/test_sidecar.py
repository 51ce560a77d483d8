"""An agent that cannot see its raylet, beside a Ray whose own agent has the port."""

import socket
from types import SimpleNamespace

from remora.api.provisional import MetricsSetup
from remora_plugins.ray_metrics.source import HomeSource


async def test_the_port_stays_free_while_ray_restarts(spare_port):
    port = spare_port()
    agent = SimpleNamespace(spawn=lambda work: work.close(), log=SimpleNamespace(info=print))
    source = HomeSource(agent, registry=None)
    source._node = SimpleNamespace(setup=MetricsSetup(port))

    with socket.create_server(("127.0.0.1", port)):
        await source._adjust_listeners()
    await source._adjust_listeners()

    with socket.create_server(("127.0.0.1", port)) as restarted:
        assert restarted.getsockname()[1] == port
