"""The few GCS messages that we use, built at import so that no generated code is kept.

Field numbers agree from Ray 2.9.3 to 2.61.0. Enums are read as plain numbers.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is "TYPE NAME=NUMBER", and a star repeats it. A map is a repeated pair on the wire.
_MESSAGES = {
    "Empty": "",
    "Status": "int32 code=1, string message=2",
    "Done": "Status status=1",
    "Pair": "bytes key=1, bytes value=2",
    "Amount": "string key=1, double value=2",
    "ClusterId": "Status status=1, bytes cluster_id=2",
    "Key": "bytes key=1, bytes namespace=2",
    "ManyKeys": "*bytes keys=1, bytes namespace=2",
    "Put": "bytes key=1, bytes value=2, bool overwrite=3, bytes namespace=4",
    "Value": "Status status=1, bytes value=2",
    "Pairs": "Status status=1, *Pair results=2",
    "Names": "Status status=1, *bytes results=2",
    "Answer": "Status status=1, bool yes=2",
    "Pin": "string uri=1, int32 expiration_s=2",
    "JobFilter": "string id=2, bool skip_submission_info=3, bool skip_running_tasks=4",
    "Jobs": "Status status=1, *Job jobs=2",
    "Job": "bytes id=1, bool dead=2, string ip=4, int64 pid=5, JobConfig config=6, "
    "uint64 start_time=7, uint64 end_time=8, bytes entrypoint=9, Address address=12",
    "JobConfig": "RuntimeEnv runtime_env=4, bytes namespace=5, *Pair metadata=6",
    "RuntimeEnv": "bytes json=1",
    "Address": "bytes node_id=1, string ip=2, int32 port=3, bytes worker_id=4",
    "Nodes": "Status status=1, *Node nodes=2",
    "Node": "bytes id=1, string ip=2, string raylet_socket=3, int32 state=7, string hostname=8, "
    "*Amount resources=11, string name=12, uint64 start_time=23, uint64 end_time=24, "
    "bool is_head=25, *Pair labels=26, NodeDeath death=29",
    "NodeDeath": "int32 reason=1, string message=2",
    "ActorFilter": "bool show_dead_jobs=1",
    "Actors": "Status status=1, *Actor actors=2",
    "Actor": "bytes id=1, bytes job_id=4, int32 state=6, int64 restarts=8, Address address=9, "
    "bool detached=11, string name=12, uint32 pid=16, string namespace=19, uint64 start_time=20, "
    "uint64 end_time=21, bytes runtime_env=22, string class_name=23, ActorDeath death=24, "
    "*Amount resources=28, bytes node_id=29, bytes placement_group_id=30, string repr_name=31",
    "ActorDeath": "Traceback creation=1, Reason runtime_env=2, Reason died=3, "
    "Reason unschedulable=4, Reason memory=5",
    "Traceback": "bytes text=3",
    "Reason": "bytes text=1",
    "Groups": "Status status=1, *Group groups=2",
    "Group": "bytes id=1, string name=2, *Bundle bundles=3, int32 state=5, "
    "bytes creator_job_id=6, bool detached=10, string namespace=11",
    "Bundle": "*Amount resources=2, bytes node_id=3",
}

# Reads, key-value writes and pins only: a scheduling call that is slightly wrong aborts the GCS.
_METHODS = {
    "GetClusterId": ("NodeInfo", "Empty", "ClusterId"),
    "GetAllNodeInfo": ("NodeInfo", "Empty", "Nodes"),
    "GetAllJobInfo": ("JobInfo", "JobFilter", "Jobs"),
    "GetAllActorInfo": ("ActorInfo", "ActorFilter", "Actors"),
    "GetAllPlacementGroup": ("PlacementGroupInfo", "Empty", "Groups"),
    "InternalKVGet": ("InternalKV", "Key", "Value"),
    "InternalKVMultiGet": ("InternalKV", "ManyKeys", "Pairs"),
    "InternalKVPut": ("InternalKV", "Put", "Answer"),
    "InternalKVDel": ("InternalKV", "Key", "Done"),
    "InternalKVExists": ("InternalKV", "Key", "Answer"),
    "InternalKVKeys": ("InternalKV", "Key", "Names"),
    "PinRuntimeEnvURI": ("RuntimeEnv", "Pin", "Done"),
}


def _build() -> dict[str, Any]:
    field_kind = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="gcs.proto", package="gcs", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in filter(None, fields.split(", ")):
            type, field_name, number = field.lstrip("*").replace("=", " ").split()
            message.field.add(
                name=field_name,
                number=int(number),
                label=field_kind.LABEL_REPEATED if "*" in field else field_kind.LABEL_OPTIONAL,
                type="TYPE_MESSAGE" if type in _MESSAGES else f"TYPE_{type.upper()}",
                type_name=f".gcs.{type}" if type in _MESSAGES else None,
            )
    built = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return {
        name: message_factory.GetMessageClass(descriptor)
        for name, descriptor in built.message_types_by_name.items()
    }


_CLASSES = _build()


def method(name: str) -> tuple[str, Any, Any]:
    """Return a method's path, and the classes of its request and its reply."""
    service, request, reply = _METHODS[name]
    return f"/ray.rpc.{service}GcsService/{name}", _CLASSES[request], _CLASSES[reply]
