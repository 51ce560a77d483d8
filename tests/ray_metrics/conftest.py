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
        assert self.values("remora_plugin_metrics_up", plugin="ray_metrics") == [1]


@pytest.fixture
def scrape():
    """Returns the first scrape of an agent, or of another URL, that meets a condition."""

    async def scrape(agent, condition=lambda _: True, url=None):
        async def met():
            async with agent.session.get(f"{url or agent.url}/metrics", headers=agent.auth) as got:
                taken = Scrape(await got.text())
            return condition(taken) and taken

        return await eventually(met, 120)

    return scrape
