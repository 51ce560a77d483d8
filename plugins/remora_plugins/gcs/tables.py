"""The GCS's rows of drivers and nodes, turned into the API's types."""

import os
from typing import Any

from remora.api import RayDriver, RayNode
from remora.api.provisional import RayNodeSetup
from remora_plugins.gcs.wire import json_object, mapping, text, texts

_NODE_DEATHS = {1: "Shut down", 2: "Died", 3: "Preempted", 4: "Removed while idle"}


def driver(row: Any, session: str) -> RayDriver:
    return RayDriver(
        id=row.id.hex(),
        session=session,
        node_ip=row.address.ip or row.ip,
        pid=row.pid,
        alive=not row.dead,
        start_time=row.start_time,
        end_time=row.end_time,
        entrypoint=text(row.entrypoint),
        namespace=text(row.config.namespace),
        metadata=texts(row.config.metadata),
        runtime_env=json_object(row.config.runtime_env.serialized_runtime_env),
    )


def node(row: Any) -> RayNode:
    death = [_NODE_DEATHS.get(row.death.reason), row.death.message]
    return RayNode(
        id=row.id.hex(),
        ip=row.ip,
        name=row.name,
        hostname=row.hostname,
        alive=not row.dead,
        is_head=row.is_head,
        state_message=": ".join(filter(None, death)) or None,
        resources=mapping(row.resources),
        labels=texts(row.labels),
        start_time=row.start_time,
        end_time=row.end_time,
        session_dir=os.path.dirname(os.path.dirname(row.raylet_socket)),
    )


def node_setup(row: Any) -> RayNodeSetup:
    return RayNodeSetup(
        ip=row.ip,
        raylet_port=row.raylet_port,
        object_manager_port=row.object_manager_port,
        runtime_env_port=row.runtime_env_port if row.runtime_env_port > 0 else None,
        metrics_port=row.metrics_port if row.metrics_port > 0 else None,
        node_type=row.node_type,
        instance_id=row.instance_id,
        instance_type=row.instance_type,
    )
