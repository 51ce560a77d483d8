"""One workload on `ray[default]` and on a minimal cluster, as a real Prometheus sees them."""

import asyncio
import contextlib
import json
import re
import subprocess
from pathlib import Path

import aiohttp
import pytest

from remora.testing import eventually
from support.processes import free_port
from support.ray import TOKEN, Ray, ray_variables, run_in

WORKLOAD = Path(__file__).with_name("workload.py")
FAST = {"RAY_metrics_report_interval_ms": "1000", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
DISCOVERY = "prom_metrics_service_discovery.json"
PRINT_DASHBOARD = """
from ray.dashboard.modules.metrics.grafana_dashboard_factory import *
print(generate_default_grafana_dashboard()[0])
"""
# Each comes from another of Ray's processes. With all of them there, a cluster has warmed up.
WARM = (
    *("ray_tasks{Source='executor'}", "ray_actors{Source='gcs'}", "ray_resources", "ray_queue"),
    *("ray_component_cpu_percentage{Component=~'ray::Teller.*'}", "autoscaler_active_nodes"),
)


class Prometheus:
    def __init__(self, directory, session, *clusters):
        jobs = [
            {
                "job_name": str(number),
                "authorization": {"credentials": TOKEN},
                "file_sd_configs": [{"files": [str(ray.temp_dir / DISCOVERY)]}],
            }
            for number, ray in enumerate(clusters)
        ]
        timing = {"scrape_interval": "2s", "scrape_timeout": "2s"}
        config = directory / "prometheus.yml"
        config.write_text(json.dumps({"global": timing, "scrape_configs": jobs}))
        self.address, self.session = f"127.0.0.1:{free_port()}", session
        self.command = ["prometheus", f"--config.file={config}"]
        self.command += [f"--storage.tsdb.path={directory}", f"--web.listen-address={self.address}"]

    async def query(self, query):
        url = f"http://{self.address}/api/v1/query"
        with contextlib.suppress(aiohttp.ClientConnectionError):
            async with self.session.post(url, data={"query": query}) as reply:
                if reply.status != 503:
                    assert reply.status == 200, (query, await reply.text())
                    return (await reply.json())["data"]["result"]
        return []


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield
        finally:
            process.kill()


def queries_in(panel):
    for target in panel.get("targets", ()):
        yield panel["title"], target["expr"]
    for child in panel.get("panels", ()):
        yield from queries_in(child)


def session_of(ray):
    return (ray.temp_dir / "session_latest").resolve().name


def filled_in(query, ray):
    """As Grafana does, with one session chosen and every other variable at "All"."""
    return re.sub(r"\$\w+", ".*", query.replace("$SessionName", session_of(ray)))


def shape(family):
    """Return its type, labels and buckets. An empty label is none, and a scope is the SDK's."""
    pairs = [pair for sample in family.samples for pair in sample.labels.items() if pair[1]]
    labels = {name for name, _ in pairs if not name.startswith("otel_scope")}
    return family.type, labels, {float(value) for name, value in pairs if name == "le"}


@pytest.mark.parametrize(("prefix", "names"), [("", ["head", "worker"]), ("old-", ["head"])])
async def test_what_has_data_on_ray_default_has_data_here(
    start_agent, scrape, tmp_path, prefix, names
):
    ports = {name: free_port() for name in (*names, "full", "export")}
    flag = {name: f"--dashboard-agent-grpc-port={port}" for name, port in ports.items()}
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(Ray(f"{prefix}minimal", env=dict(FAST)))
        own_ports = {name: str(free_port()) for name in ("AUTOSCALER", "DASHBOARD")}
        own_ports = {f"{name}_METRIC_PORT": port for name, port in own_ports.items()}
        theirs = stack.enter_context(Ray(f"{prefix}full", env=FAST | own_ports))

        def agent_beside(ray, node, port):
            config = f"[ray_metrics]\nexport_interval = 3\nport = {port}"
            return ray.start_agent(start_agent, node=node, config=config)

        *agents, aside = await asyncio.gather(
            *(agent_beside(ours, name, ports[name]) for name in names),
            agent_beside(theirs, "head", ports["full"]),
        )
        full = f"--dashboard-port={free_port()}", f"--metrics-export-port={ports['export']}"
        await asyncio.to_thread(theirs.start_head, flag["full"], *full)
        await asyncio.to_thread(ours.start_head, flag["head"])
        for name in names[1:]:
            await asyncio.to_thread(ours.add_node, name, flag[name])
        for ray in (ours, theirs):
            env = ray_variables(ray.environment, RAY_ADDRESS=ray.address, **FAST)
            stack.enter_context(running(ray.python, WORKLOAD, env=env))
        prometheus = Prometheus(tmp_path, aside.session, ours, theirs)
        stack.enter_context(running(*prometheus.command))
        printed = await run_in(theirs.environment, "python", "-c", PRINT_DASHBOARD)
        queries = list(queries_in(json.loads(printed.stdout)))

        async def warm():
            only = f" and on(SessionName) ray_node_cpu_count{{SessionName='{session_of(theirs)}'}}"
            return all([await prometheus.query(query + only) for query in WARM])

        await eventually(warm, 150)
        wanted = [(t, q) for t, q in queries if await prometheus.query(filled_in(q, theirs))]
        assert len({title for title, _ in wanted}) >= 14

        async def filled():
            wanted[:] = [
                (t, q) for t, q in wanted if not await prometheus.query(filled_in(q, ours))
            ]
            return not wanted

        with contextlib.suppress(TimeoutError, AssertionError):
            await eventually(filled)
        assert wanted == []

        async def all_nodes_count():
            sums = ("ray_resources{Name='CPU',%s} / 2", "autoscaler_active_nodes{%s}")
            for query in (*sums, "ray_node_cpu_count{%s} ^ 0"):
                found = await prometheus.query(
                    f"sum({query})" % f"SessionName='{session_of(ours)}'"
                )
                if [round(float(row["value"][1])) for row in found] != [len(names)]:
                    return False
            return True

        await eventually(all_nodes_count)
        groups = [{"labels": {"job": "ray"}, "targets": sorted(a.url[7:] for a in agents)}]
        assert await agents[-1].get("/api/prometheus/sd") == groups
        assert json.loads((ours.temp_dir / "session_latest" / DISCOVERY).read_text()) == groups

        reference = await scrape(aside, url=f"http://127.0.0.1:{ports['export']}")
        here = await scrape(agents[0], lambda taken: taken.values("ray_tasks"))
        here.assert_valid()
        measured = {name for name in reference.families if re.match("ray_(node|comp|clus)", name)}
        measured = {name for name in measured if not re.search("manager|gpu|gram", name)}
        assert measured <= here.families.keys()
        shared = {name for name in here.families.keys() & reference.families if "ray_" in name}
        assert len(shared - measured) > 40
        for name in shared:
            (kind, labels, bounds), ours_too = (
                shape(reference.families[name]),
                shape(here.families[name]),
            )
            assert (name, kind, bounds) == (name, ours_too[0], ours_too[2])
            assert labels <= ours_too[1] if name in measured else labels == ours_too[1], name

        users = [await scrape(agent) for agent in agents]
        counter = "ray_served" if prefix else "ray_served_total"
        for name, labels in ((counter, {"desk": "first"}), ("ray_wait_seconds_bucket", {})):
            values = [value for taken in users for value in taken.values(name, **labels)]
            assert values == reference.values(name, **labels) != []

        assert "ray_node" not in (await scrape(aside)).text
        assert aside.url[7:] not in (theirs.temp_dir / DISCOVERY).read_text()
        for agent in (*agents, aside):
            assert (await agent.plugin("ray_metrics"))["last_error"] is None
