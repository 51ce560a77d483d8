"""Metrics flow from a real Ray, whichever starts first, and go on after the agent's restart."""

import asyncio
import json
import os
import shutil
import tempfile
from pathlib import Path

import psutil
import yaml

from remora.testing import eventually
from support.ray import Ray, ray_bin, require_isolation
from support.tls import Authority

WORKLOAD = f"python {Path(__file__).with_name('workload.py')}"
FAST = {"RAY_metrics_report_interval_ms": "1000"}
SETTINGS = "[ray_metrics]\nexport_interval = 2\n"
NVIDIA_SMI = """#!/bin/sh
case $1 in
--query-gpu=index,uuid,*) echo '0, GPU-1, 37, 1024, 3072, 70.25, [N/A], T4' ;;
--query-compute-apps=*) echo "$PPID, 512" ;;
esac
"""


def flowing(taken):
    """Whether the GCS, the raylet, the driver and a worker are heard, and the node is measured."""
    pushed = ("ray_placement_groups", "ray_resources", "ray_served_total", "ray_node_cpu_count")
    return all(map(taken.values, pushed)) and taken.values("ray_tasks", Source="owner")


async def doctor(agent, ray):
    own = ("--state-dir", str(agent.state_dir), "--listen", agent.url.removeprefix("http://"))
    cluster = ("--gcs-address", ray.address, "--ray-python", str(ray.python))
    return json.loads((await agent.cli("doctor", "--json", *own, *cluster)).stdout)["metrics"]


async def test_doctor_tells_of_a_raylet_that_has_the_flag_and_pushes_nothing(
    start_agent, spare_port
):
    with Ray(env={"RAY_metrics_report_interval_ms": "3600000"}) as ray:
        await asyncio.to_thread(ray.start_head, f"--dashboard-agent-grpc-port={spare_port()}")

        agent = await ray.start_agent(start_agent, config=SETTINGS)

        async def advice():
            """Doctor gives none while the agent or the GCS is slow to answer."""
            return (await doctor(agent, ray))["mend"]

        assert "restart this node's Ray" in await eventually(advice)


async def test_the_port_is_learned_from_a_running_ray_that_has_tls(
    start_agent, scrape, spare_port, tmp_path
):
    files = Authority(tmp_path / "tls")
    tls = {"SERVER_CERT": files.cert, "SERVER_KEY": files.key, "CA_CERT": files.ca}
    env = {f"RAY_TLS_{name}": str(path) for name, path in tls.items()} | {"RAY_USE_TLS": "1"}
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    with Ray(env=FAST | env) as ray:
        path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        agent = await ray.start_agent(start_agent, config=SETTINGS, env=path)
        await asyncio.to_thread(ray.start_head, f"--dashboard-agent-grpc-port={spare_port()}")
        job = await agent.submit(WORKLOAD)
        await scrape(agent, flowing)

        await agent.restart()

        def has_driver(taken):
            return taken.values("ray_component_rss_bytes", Component="python")

        taken = await scrape(agent, lambda taken: flowing(taken) and has_driver(taken))
        taken.assert_valid()
        [gcs_rss] = taken.values("ray_component_rss_bytes", Component="gcs", pid=str(ray.gcs().pid))
        assert 0.5 < gcs_rss / ray.gcs().memory_info().rss < 2
        assert taken.values("ray_node_mem_total_host") == [psutil.virtual_memory().total]

        taken = await scrape(agent, lambda taken: taken.values("ray_component_gpu_memory_mb"))
        assert taken.values("ray_component_gpu_memory_mb", Component="agent") == [512]
        figures = ("gpus_utilization", "gram_available", "gpu_power_milliwatts")
        found = [taken.values(f"ray_node_{name}", GpuDeviceName="T4") for name in figures]
        assert found == [[37], [3072], [70250]]
        assert not taken.values("ray_node_gpu_temperature_celsius")

        await agent.stop(job)
        taken = await scrape(agent, lambda taken: not taken.values("ray_queue"))
        assert taken.values("ray_node_cpu_count")
        assert (await agent.plugin("ray_metrics"))["last_error"] is None


async def test_an_old_ray_needs_no_flag(start_agent, scrape):
    with Ray("old-minimal", env=dict(FAST)) as ray:
        await asyncio.to_thread(ray.start_head)
        agent = await ray.start_agent(start_agent, config=SETTINGS)

        await scrape(agent, lambda taken: sum(taken.values("ray_resources", Name="CPU")) == 2)

        async def doctor_agrees():
            return (await doctor(agent, ray))["detail"].startswith("Ray pushes its metrics")

        await eventually(doctor_agrees)

        ray.kill()
        taken = await scrape(agent, lambda taken: not taken.values("ray_resources"))
        await scrape(agent, lambda taken: not taken.values("ray_node_cpu_count"))
        assert taken.values("remora_plugin_up", plugin="ray_metrics") == [1]


async def test_a_private_head_is_heard_until_it_is_removed(start_agent, scrape, request):
    require_isolation()
    temp_dir = tempfile.mkdtemp(prefix="rj", dir="/tmp")
    request.addfinalizer(lambda: shutil.rmtree(temp_dir, ignore_errors=True))
    config = f'{SETTINGS}[rayjob]\ntemp_dir = "{temp_dir}"'
    python = str(ray_bin("minimal") / "python")
    agent = await start_agent("--ray-python", python, config=config, env=FAST)
    head = {"rayStartParams": {"num-cpus": "1", "object-store-memory": "80000000"}}
    manifest = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "bank"}}
    manifest["spec"] = {"entrypoint": WORKLOAD, "rayClusterSpec": {"headGroupSpec": head}}

    def ports():
        sockets = psutil.Process(agent.pid).net_connections("tcp")
        return sum(socket.status == psutil.CONN_LISTEN for socket in sockets)

    (await agent.request("POST", "/remora/v1/rayjobs", data=yaml.safe_dump(manifest))).json()
    await scrape(agent, flowing)
    await agent.restart()
    await scrape(agent, flowing)
    assert ports() == 2

    await agent.request("DELETE", "/remora/v1/rayjobs/bank")
    await eventually(lambda: ports() == 1)
    assert not (await scrape(agent)).values("ray_node_cpu_count")
    assert (await agent.plugin("ray_metrics"))["last_error"] is None
