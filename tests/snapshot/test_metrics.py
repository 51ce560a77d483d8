"""/metrics, as Prometheus reads it."""

from remora.testing import eventually
from support.plugins import write_plugins
from support.watching import scrape


def giving(*metrics):
    return f"@hookimpl\nasync def metrics(): return [{', '.join(metrics)}]"


async def test_jobs_plugins_and_the_machine_are_measured(start_agent, tmp_path):
    agent = await start_agent(plugins=write_plugins(tmp_path, broken="1 / 0"))
    await agent.run("true")
    await agent.wait_until(await agent.submit("sleep 999"), "RUNNING")

    async def counted():
        samples = await scrape(agent)
        whole = samples["remora_plugin_metrics_up", "machine"]
        return whole and samples["remora_job_transitions_total", "RUNNING"] == 2 and samples

    samples = await eventually(counted)
    assert [samples["remora_jobs", s] for s in ("RUNNING", "SUCCEEDED", "FAILED")] == [1, 1, 0]
    assert [samples["remora_plugin_up", name] for name in ("jobs", "broken")] == [1, 0]
    assert samples["remora_store_up",] == 1
    assert samples["remora_node_memory_size_bytes",] > samples["process_resident_memory_bytes",]
    assert (await agent.request("GET", "/metrics", headers={})).status == 401


async def test_plugins_add_metrics_and_a_bad_one_spoils_only_its_own(start_agent, tmp_path):
    bad = {
        "bad_name": giving("Metric('two words', 1, 'Help.')"),
        "bad_label": giving("Metric('a', 1, 'Help.', labels={'a-b': ''})"),
        "bad_value": giving("Metric('b', 'many', 'Help.')"),
        "bad_counter": giving("Metric('c', 1, 'Help.', kind='counter')"),
        "twice": giving("Metric('d', 1, 'Help.')", "Metric('d', 2, 'Help.')"),
        "taken": giving("Metric('e', 1, 'Help.')", "Metric('remora_jobs', 1, 'Help.')"),
        "slow": "@hookimpl\nasync def metrics(): await hang()",
    }
    good = {
        "plain": giving(
            r"""Metric('sent_total', 3, 'Sent.', kind='counter', labels={'to': 'a"\n\\'})""",
            "Metric('queued', 1, 'Queued.')",
            "Metric('sent_total', 4, 'Sent.', kind='counter', labels={'to': 'b'})",
        ),
        "library": """
            from prometheus_client import CollectorRegistry, Histogram
            registry = CollectorRegistry()
            Histogram("wait_seconds", "Waits.", registry=registry).observe(0.3)

            @hookimpl
            async def metrics():
                return registry.collect()
        """,
    }
    agent = await start_agent(plugins=write_plugins(tmp_path, **bad, **good))

    samples = await scrape(agent)

    assert (samples["sent_total", 'a"\n\\'], samples["sent_total", "b"]) == (3, 4)
    assert samples["wait_seconds_bucket", "0.5"] == 1
    assert {name for name in bad | good if samples["remora_plugin_metrics_up", name]} == good.keys()
    assert ("e",) not in samples
