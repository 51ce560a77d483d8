"""Nodes, workers, actors and events, in the shapes that the UI reads."""

import msgspec

from remora.api import Gpu, Machine, RayNode, redact_urls
from remora.api.provisional import (
    RayActorDetails,
    RayEvent,
    RayLiveWorker,
    RayNodeSetup,
    RayNodeStats,
)
from remora_plugins.dashboard.envelope import Json, camel_cased

_MIB = 2**20
_NO_JOB, _NO_ACTOR, _NO_NODE, _NO_WORKER = "f" * 8, "f" * 32, "f" * 56, "f" * 56
# The UI crashes without these keys, or shows a zero. It shows these values as blanks.
_UNMEASURED_NODE: Json = {"cpu": None, "loadAvg": [], "networkSpeed": [], "cmdline": [], "gpus": []}
_UNMEASURED_STORE: Json = {"objectStoreUsedMemory": 0, "objectStoreAvailableMemory": 0}
_UNMEASURED_PROCESS: Json = {"cpuPercent": None, "memoryInfo": {}, "cmdline": []}


class Reading(msgspec.Struct, frozen=True, kw_only=True):
    """What the GCS does not know of a node. Agents of any version send it to each other."""

    machine: Json = {}
    raylet: Json = {}
    workers: list[Json] = []
    problem: str | None = None
    """Why some of it is missing."""


def of_node(node: RayNode, setup: RayNodeSetup | None, reading: Reading) -> Json:
    raylet: Json = {
        "nodeId": node.id,
        "state": "ALIVE" if node.alive else "DEAD",
        "stateMessage": node.state_message,
        "isHeadNode": node.is_head,
        "nodeName": node.name,
        "nodeManagerAddress": node.ip,
        "nodeManagerHostname": node.hostname,
        "resourcesTotal": camel_cased(node.resources),
        "labels": node.labels,
        "startTimeMs": str(node.start_time),
        "endTimeMs": str(node.end_time),
        "sessionDir": node.session_dir,
    }
    if setup:
        raylet |= {
            "nodeManagerPort": setup.raylet_port,
            "objectManagerPort": setup.object_manager_port,
            "nodeTypeName": setup.node_type,
            "instanceId": setup.instance_id,
            "instanceTypeName": setup.instance_type,
        }
    return {
        **_UNMEASURED_NODE,
        **reading.machine,
        "hostname": node.hostname,
        "ip": node.ip,
        "raylet": _UNMEASURED_STORE | reading.raylet | raylet,
    }


def of_heartbeat(machine: Machine) -> Json:
    total, used = machine.memory_total_bytes, machine.memory_used_bytes
    return {
        "cpu": machine.cpu_percent,
        "cpus": [machine.cpus, None],
        "mem": [total, total - used, round(100 * used / total, 1), used],
    }


def of_gpu(gpu: Gpu) -> Json:
    """The UI tests these figures for being absent, and not for being null."""
    used, total = gpu.memory_used_bytes, gpu.memory_total_bytes
    figures = {
        "utilizationGpu": gpu.percent,
        "memoryUsed": used and used // _MIB,
        "memoryTotal": total and total // _MIB,
    }
    known = {key: figure for key, figure in figures.items() if figure is not None}
    return {"index": gpu.index, "name": gpu.name, **known}


def of_store(stats: RayNodeStats | None) -> Json:
    if stats is None:
        return {}
    return {
        "numWorkers": len(stats.workers),
        "objectStoreUsedMemory": stats.store_used_bytes,
        "objectStoreAvailableMemory": stats.store_size_bytes - stats.store_used_bytes,
    }


def of_workers(stats: RayNodeStats | None, processes: dict[int, Json]) -> list[Json]:
    return [
        {
            **processes.get(worker.pid, _UNMEASURED_PROCESS),
            "pid": worker.pid,
            "jobId": worker.job_id or _NO_JOB,
            "language": worker.language,
            "coreWorkerStats": [_of_core_worker(worker)],
        }
        for worker in (stats.workers if stats else [])
    ]


def _of_core_worker(worker: RayLiveWorker) -> Json:
    return {
        "workerId": worker.id,
        "workerType": worker.type,
        "pid": worker.pid,
        "ipAddress": worker.ip,
        "port": worker.port,
        "jobId": worker.job_id or _NO_JOB,
        "actorId": worker.actor_id or _NO_ACTOR,
        "numPendingTasks": worker.pending_tasks,
        "taskQueueLength": worker.queued_tasks,
        "numRunningTasks": worker.running_tasks,
        "numExecutedTasks": worker.executed_tasks,
        "numObjectRefsInScope": worker.object_refs,
        "numLocalObjects": worker.local_objects,
        "numInPlasma": worker.plasma_objects,
        "usedObjectStoreMemory": str(worker.object_store_bytes),
    }


def of_actor(details: RayActorDetails, reading: Reading, *, redact: bool) -> Json:
    actor = details.actor
    node_id, exit_detail = actor.node_id or _NO_NODE, actor.death_cause or "-"
    row: Json = {
        "actorId": actor.id,
        "jobId": actor.job_id,
        "placementGroupId": actor.placement_group_id,
        "state": actor.state,
        "name": actor.name,
        "reprName": actor.repr_name,
        "className": actor.class_name,
        "actorClass": actor.class_name,
        "pid": actor.pid,
        "address": {
            "nodeId": node_id,
            "rayletId": node_id,  # Its name in an older Ray.
            "ipAddress": actor.ip,
            "port": actor.port,
            "workerId": actor.worker_id or _NO_WORKER,
        },
        "numRestarts": str(actor.restarts),
        "startTime": actor.start_time,
        "endTime": actor.end_time,
        "requiredResources": actor.resources,
        "labelSelector": details.label_selector,
        "callSite": details.call_site,
        "exitDetail": redact_urls(exit_detail) if redact else exit_detail,
        "gpus": [],
        "processStats": None,
    }
    workers = reading.workers if actor.state == "ALIVE" else []
    if worker := next((each for each in workers if each["pid"] == actor.pid), None):
        row = worker["coreWorkerStats"][0] | row
        if worker["memoryInfo"]:
            row["processStats"] = {k: v for k, v in worker.items() if k != "coreWorkerStats"}
            row["mem"] = reading.machine["mem"]
    return row


def of_event(event: RayEvent, *, redact: bool) -> Json:
    event = event.redacted() if redact else event
    return {
        "eventId": event.event_id,
        "sourceType": event.source_type,
        "sourceHostname": event.source_hostname,
        "sourcePid": event.source_pid,
        # The names that Ray gives these two in the events of its C++ processes.
        "hostName": event.source_hostname,
        "pid": str(event.source_pid),
        "message": event.message,
        "timestamp": event.timestamp,
        "severity": event.severity,
        "label": event.label,
        "customFields": camel_cased(event.custom_fields),
    }
