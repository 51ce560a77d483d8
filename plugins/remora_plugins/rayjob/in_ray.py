"""Runs under the node's Ray interpreter: a private head, or a reservation in one."""

from __future__ import annotations

import importlib.util
import json
import os
import signal
import socket
import sys


def start_head(*arguments: str) -> None:
    if importlib.util.find_spec("ray") is None:
        sys.exit(f"{sys.executable} has no Ray; install it there, or set --ray-python.")
    from ray.scripts.scripts import main

    # With grpcio, Ray runs a client server, by default on a fixed port. Without, it refuses one.
    if importlib.util.find_spec("grpc"):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            arguments += (f"--ray-client-server-port={probe.getsockname()[1]}",)
    sys.argv = ["ray", "start", *arguments]
    main()


def reserve(address: str, amounts_json: str, result_file: str) -> None:
    """Hold the entrypoint's resources until killed. `result_file` gets the job's variables."""
    import ray
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    amounts = json.loads(amounts_json)
    ray.init(address, namespace="_ray_internal_remora", log_to_driver=False)
    group = ray.util.placement_group([amounts])
    ray.get(group.ready())
    variables = {}
    if "GPU" in amounts:
        inside = PlacementGroupSchedulingStrategy(group)
        probe = ray.remote(num_cpus=0, num_gpus=amounts["GPU"], scheduling_strategy=inside)
        devices = ray.get(probe(lambda: ray.get_gpu_ids()).remote())
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, devices))
    with open(f"{result_file}.draft", "w") as file:
        json.dump(variables, file)
    os.replace(file.name, result_file)
    while True:
        signal.pause()


if __name__ == "__main__":
    # Python has put our directory first, where its modules would hide those of Ray's.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    if sys.argv[1] == "reserve":
        reserve(*sys.argv[2:])
    else:
        start_head(*sys.argv[2:])
