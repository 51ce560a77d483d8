"""Reading a `rayClusterSpec` into the one head that stands in for the cluster."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from remora.api import BadRequest, convert
from remora.api.provisional import GPU_VARIABLE
from remora_plugins.rayjob.config_data import ConfigData
from remora_plugins.rayjob.groups import OFFER_FLAGS, Group, WorkerGroup, offer_of
from remora_plugins.rayjob.objects import without_nulls
from remora_plugins.rayjob.pod_spec import Container, PodSpec, PodTemplate
from remora_plugins.rayjob.spec import Camel, Pod
from remora_plugins.rayjob.start_params import usable_params
from remora_plugins.rayjob.variables import read_variables
from remora_plugins.rayjob.volumes import read_mounts


class _Cluster(Camel, frozen=True):
    head_group_spec: Group = Group()
    worker_group_specs: tuple[WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False


def read_cluster(
    written: Mapping[str, Any], data: ConfigData, subject: str
) -> tuple[dict[str, str], Pod, list[str]]:
    """Return the head's `rayStartParams`, the rest of it, and the names of what is ignored."""
    given = without_nulls(written)
    cluster = convert(given, _Cluster, f"{subject}: its rayClusterSpec")
    head, workers = cluster.head_group_spec, cluster.worker_group_specs
    try:
        params, unusable = usable_params(head.ray_start_params)
        offer, labels = offer_of(head, workers, autoscaling=cluster.enable_in_tree_autoscaling)
        mount_paths, files, mounts = read_mounts(head.template.spec, data)
        env, variables = read_variables(head.template.spec.ray_container, data)
    except BadRequest as error:
        raise BadRequest(f"{subject}: {error}.") from None
    if workers:
        # A zero keeps tasks for the workers. Here there are none, and tasks would wait for ever.
        zeros = {("num-cpus", "0"), ("num-gpus", "0")}
        params = dict(item for item in params.items() if item not in zeros)
    if workers and "GPU" in offer.amounts and env.pop(GPU_VARIABLE, None) is not None:
        variables.append(f"env.{GPU_VARIABLE}")  # It would hide the workers' GPUs too.
    ignored = [
        *_unread(given, _Cluster, "rayClusterSpec"),
        *(["rayClusterSpec.enableInTreeAutoscaling"] if cluster.enable_in_tree_autoscaling else []),
        *_unread_of_head(given.get("headGroupSpec", {})),
        *(f"rayStartParams.{name}" for name in unusable),
        *mounts,
        *variables,
        *(name for w in given.get("workerGroupSpecs", []) for name in _unread_of_workers(w)),
        *labels,
    ]
    pod = Pod(offer=offer, env=env, mount_paths=tuple(mount_paths), files=files)
    return params, pod, list(dict.fromkeys(ignored))


def _unread_of_head(head: Mapping[str, Any]) -> Iterator[str]:
    template = head.get("template", {})
    pod = template.get("spec", {})
    ray_container, *sidecars = pod.get("containers") or [{}]
    yield from _unread(head, Group, "headGroupSpec")
    yield from _unread(template, PodTemplate, "template")
    yield from _unread(pod, PodSpec, "template.spec")
    yield from _unread(ray_container, Container, "containers[0]")
    yield from (f"containers[{n}]" for n, _ in enumerate(sidecars, start=1))


def _unread_of_workers(group: Mapping[str, Any]) -> Iterator[str]:
    yield from _unread(group, WorkerGroup, "workerGroupSpecs")
    for name in group.get("rayStartParams", {}):
        if name not in OFFER_FLAGS:
            yield f"workerGroupSpecs.rayStartParams.{name}"
    if group.get("template"):
        yield "workerGroupSpecs.template (except its resources)"


def _unread(given: Mapping[str, Any], type: type[msgspec.Struct], path: str) -> list[str]:
    read = {field.encode_name for field in msgspec.structs.fields(type)}
    return [f"{path}.{key}" for key in given if key not in read]
