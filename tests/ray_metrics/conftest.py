import contextlib
import random
import socket
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from remora.testing import eventually


class Scrape:
    """One answer of `/metrics`."""

    def __init__(self, text):
        self.text = text
        self.families = {family.name: family for family in text_string_to_metric_families(text)}
        self.samples = [sample for family in self.families.values() for sample in family.samples]

    def values(self, name, **labels):
        found = (sample for sample in self.samples if sample.name == name)
        return [sample.value for sample in found if labels.items() <= sample.labels.items()]

    def assert_valid(self):
        """promtool exits with 3 for matters of style, such as Ray's labels in camel case."""
        command = ["promtool", "check", "metrics"]
        checked = subprocess.run(command, input=self.text, capture_output=True, text=True)
        assert checked.returncode in (0, 3), checked.stderr
        series = [(sample.name, frozenset(sample.labels.items())) for sample in self.samples]
        assert len(series) == len(set(series))


@pytest.fixture
def spare_port():
    """Gives ports to be bound much later. They lie below those that the kernel hands out."""
    ports = iter(random.sample(range(20_000, 32_000), 100))

    def spare_port():
        for port in ports:
            with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port
        raise AssertionError("no port is free")

    return spare_port


@pytest.fixture
def scrape():
    """Returns the first scrape of an agent, or of another URL, that meets a condition."""

    async def scrape(agent, condition=lambda _: True, url=None):
        async def met():
            async with agent.session.get(f"{url or agent.url}/metrics", headers=agent.auth) as got:
                taken = Scrape(await got.text())
            whole = taken.values("remora_plugin_metrics_up", plugin="ray_metrics") != [0]
            return whole and condition(taken) and taken

        return await eventually(met, 90)

    return scrape
