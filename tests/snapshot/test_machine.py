"""A node's figures."""

import os

import msgspec
from msgspec.structs import replace

from remora.api import Gpu, Machine
from remora_plugins.machine.deadband import apply_deadband
from support.watching import PATIENT, snapshot_where

GIB = 2**30
IDLE = Machine(
    cpus=4,
    cpu_percent=4.9,
    load=0.1,
    memory_used_bytes=2 * GIB,
    memory_total_bytes=16 * GIB,
    disk_used_bytes=10 * GIB,
    disk_total_bytes=100 * GIB,
    gpus=[Gpu(index=0, name="T4", percent=0, memory_used_bytes=0, memory_total_bytes=GIB)],
    ray="alive",
)


def test_figures_hold_still_through_the_noise_of_an_idle_machine():
    noisy = replace(
        IDLE,
        cpu_percent=5.1,
        load=0.4,
        memory_used_bytes=2 * GIB + 50_000_000,
        disk_used_bytes=10 * GIB + 4096,
        gpus=[replace(IDLE.gpus[0], percent=2)],
    )
    assert apply_deadband(IDLE, noisy) == IDLE


def test_a_real_change_shows_and_so_does_a_slow_drift():
    busy = replace(IDLE, cpu_percent=80, ray="dead", gpus=[replace(IDLE.gpus[0], percent=None)])
    assert apply_deadband(IDLE, busy) == busy

    shown = IDLE
    for used in range(10 * GIB, 20 * GIB, GIB // 10):
        shown = apply_deadband(shown, replace(IDLE, disk_used_bytes=used))
        assert used - shown.disk_used_bytes < GIB


async def test_gpus_are_read_from_nvidia_smi(start_agent, tmp_path):
    rows = "0, 37, 1024, 81920, A100\n1, [N/A], [N/A], [N/A], Orin, 8\nWARNING"
    program = tmp_path / "nvidia-smi"
    program.write_text(f"#!/bin/sh\necho '{rows}'\n")
    program.chmod(0o755)
    agent = await start_agent(config=PATIENT, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})

    taken = await snapshot_where(agent, lambda t: t["nodes"][0]["machine"]["gpus"])

    assert msgspec.convert(taken["nodes"][0]["machine"]["gpus"], list[Gpu]) == [
        Gpu(index=0, name="A100", percent=37, memory_used_bytes=GIB, memory_total_bytes=80 * GIB),
        Gpu(index=1, name="Orin, 8", percent=None, memory_used_bytes=None, memory_total_bytes=None),
    ]
    assert 'remora_node_gpu_ratio{gpu="0"} 0.37' in (await agent.request("GET", "/metrics")).text
