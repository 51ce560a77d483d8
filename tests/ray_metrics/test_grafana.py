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
NODE_COUNTS = (
    "round(sum(ray_resources{Name='CPU', SessionName='$SessionName'}) / 2)",
    "sum(autoscaler_active_nodes{SessionName='$SessionName'})",
    "count(count(ray_node_cpu_count{SessionName='$SessionName'}) by (instance, RayNodeType))",
)
MEASURED = "ray_(node_(?!manager)|component_|cluster_)"
# The workload sets these once. Before Ray 2.10, a counter has no suffix.
USERS_SERIES = (
    *((name, {"desk": "first"}) for name in ("ray_served", "ray_served_total")),
    ("ray_wait_seconds_bucket", {}),
)


class Prometheus:
    def __init__(self, directory, port, session, *clusters):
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
        self.address, self.session = f"127.0.0.1:{port}", session
        self.command = ["prometheus", f"--config.file={config}", "--log.level=warn"]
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


def shape(name, *scrapes):
    """Return a metric's types, buckets and labels. An empty label is none."""
    families = [taken.families[name] for taken in scrapes if name in taken.families]
    samples = [sample for family in families for sample in family.samples]
    pairs = [pair for sample in samples for pair in sample.labels.items() if pair[1]]
    buckets = {float(value) for label, value in pairs if label == "le"}
    labels = {label for label, _ in pairs if not label.startswith("otel_scope")}
    return {family.type for family in families}, buckets, labels


def differences(reference, scrapes):
    """Which of its own metrics Ray pushes varies from run to run, so some may be on one side."""
    ours = {name for taken in scrapes for name in taken.families}
    theirs = {name for name in reference.families if name.startswith("ray_")}
    found = sorted(name for name in theirs - ours if re.match(MEASURED, name))
    for name in theirs & ours:
        *kind, labels = shape(name, reference)
        *our_kind, our_labels = shape(name, *scrapes)
        if kind != our_kind or labels - our_labels or "WorkerId" in our_labels - labels:
            found.append((name, kind, our_kind, labels ^ our_labels))
    for name, labels in USERS_SERIES:
        values = [value for taken in scrapes for value in taken.values(name, **labels)]
        if values != reference.values(name, **labels):
            found.append((name, values))
    return found if len(theirs & ours) > 70 else [*found, "too few in common"]


async def until_none(find):
    """Wait for a list of faults to be empty, and show it if it stays."""
    faults = []

    async def is_empty():
        faults[:] = await find()
        return not faults

    try:
        await eventually(is_empty)
    except AssertionError as error:
        raise AssertionError(faults) from error


@pytest.mark.parametrize(
    ("prefix", "names"), [("", ["head", "worker"]), ("old-", ["head"])], ids=["2.61", "2.9"]
)
async def test_what_has_data_on_ray_default_has_data_here(
    start_agent, scrape, spare_port, tmp_path, prefix, names
):
    ports = {name: spare_port() for name in (*names, "full", "export")}
    flag = {name: f"--dashboard-agent-grpc-port={port}" for name, port in ports.items()}
    own_ports = {f"{name}_METRIC_PORT": str(spare_port()) for name in ("AUTOSCALER", "DASHBOARD")}

    def agent_beside(ray, node, port):
        config = f"[ray_metrics]\nexport_interval = 5\nport = {port}"
        return ray.start_agent(start_agent, node=node, config=config)

    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(Ray(f"{prefix}minimal", env=dict(FAST)))
        theirs = stack.enter_context(Ray(f"{prefix}full", env=FAST | own_ports))
        *agents, aside = await asyncio.gather(
            *(agent_beside(ours, name, ports[name]) for name in names),
            agent_beside(theirs, "head", ports["full"]),
        )
        full = f"--dashboard-port={spare_port()}", f"--metrics-export-port={ports['export']}"
        await asyncio.to_thread(theirs.start_head, flag["full"], *full)
        await asyncio.to_thread(ours.start_head, flag["head"])
        for name in names[1:]:
            await asyncio.to_thread(ours.add_node, name, flag[name])
        for ray in (ours, theirs):
            env = ray_variables(ray.environment, RAY_ADDRESS=ray.address, **FAST)
            stack.enter_context(running(ray.python, WORKLOAD, env=env))
        prometheus = Prometheus(tmp_path, spare_port(), aside.session, ours, theirs)
        stack.enter_context(running(*prometheus.command))

        await check_panels(prometheus, ours, theirs)
        await check_every_node_is_scraped(prometheus, ours, agents)

        async def compare():
            reference = await scrape(aside, url=f"http://127.0.0.1:{ports['export']}")
            return differences(reference, [await scrape(agent) for agent in agents])

        await until_none(compare)
        for agent in (*agents, aside):
            (await scrape(agent)).assert_valid()
            assert (await agent.plugin("ray_metrics"))["last_error"] is None
        assert "\nray_" not in (await scrape(aside)).text
        assert aside.url.removeprefix("http://") not in (theirs.temp_dir / DISCOVERY).read_text()


async def check_panels(prometheus, ours, theirs):
    printed = await run_in(theirs.environment, "python", "-c", PRINT_DASHBOARD)
    queries = set(queries_in(json.loads(printed.stdout)))

    async def without_data(ray, queries):
        return {row for row in queries if not await prometheus.query(filled_in(row[1], ray))}

    only = " and on(SessionName) ray_node_cpu_count{SessionName='$SessionName'}"
    await until_none(lambda: without_data(theirs, {("warm", query + only) for query in WARM}))
    wanted = queries - await without_data(theirs, queries)
    assert len({title for title, _ in wanted}) >= 14
    await until_none(lambda: without_data(ours, wanted))


async def check_every_node_is_scraped(prometheus, ray, agents):
    async def miscounted():
        counts = {query: await prometheus.query(filled_in(query, ray)) for query in NODE_COUNTS}
        expected = [str(len(agents))]
        return [q for q, rows in counts.items() if [row["value"][1] for row in rows] != expected]

    await until_none(miscounted)
    targets = sorted(agent.url.removeprefix("http://") for agent in agents)
    groups = [{"labels": {"job": "ray"}, "targets": targets}]
    assert await agents[-1].get("/api/prometheus/sd") == groups
    assert json.loads((ray.temp_dir / "session_latest" / DISCOVERY).read_text()) == groups
