"""What a RayJob asks for, in the one form that all versions of its manifest are read into."""

from typing import Annotated, Any, Literal, Self

import msgspec

from remora.api import JobRequest, ScheduleSpec, redact_runtime_env
from remora.api.provisional import REDACTED

Seconds = Annotated[int, msgspec.Meta(ge=0, le=10 * 365 * 86400)]
Deadline = Annotated[int, msgspec.Meta(ge=1, le=10 * 365 * 86400)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
DeletionPolicy = Literal["DeleteCluster", "DeleteWorkers", "DeleteSelf", "DeleteNone"]


class Camel(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    pass


class Strict(Camel, frozen=True, forbid_unknown_fields=True):
    pass


class Condition(Strict, frozen=True):
    job_status: Literal["SUCCEEDED", "FAILED"] | None = None
    job_deployment_status: Literal["Complete", "Failed"] | None = None
    ttl_seconds: Seconds = 0


class DeletionRule(Strict, frozen=True):
    policy: DeletionPolicy
    condition: Condition


class File(Camel, frozen=True):
    content: bytes
    executable: bool = False
    verbatim: bool = False
    """A Secret's or a binary value, in which mount paths are left as they are."""


class Offer(Camel, frozen=True):
    """What the head and the worker groups would have had, in all."""

    amounts: dict[str, float] = {}
    all_cpus: bool = False
    """A group gives no figure, so its pods would have had all the CPUs of their machines."""
    labels: dict[str, str] = {}


class Pod(Camel, frozen=True):
    """What a private head has, beside its `rayStartParams`."""

    offer: Offer = Offer()
    env: dict[str, str] = {}
    mount_paths: tuple[str, ...] = ()
    files: dict[str, File] = {}
    """By their paths in the pod."""


class Work(Camel, frozen=True):
    """What runs, and where. It cannot be changed."""

    entrypoint: str
    job_id: str | None = None
    metadata: dict[str, str] = {}
    runtime_env: dict[str, Any] = {}
    entrypoint_num_cpus: float = 0
    entrypoint_num_gpus: float = 0
    entrypoint_resources: dict[str, float] = {}
    active_deadline_seconds: int | None = None
    cluster_selector: dict[str, str] = {}
    ray_start_params: dict[str, str] | None = None
    """None if the job runs on the agent's own cluster."""
    pod: Pod | None = None
    """None then too, and in the records of releases that did not read pods."""

    @property
    def private(self) -> bool:
        return self.ray_start_params is not None

    @property
    def cluster_name(self) -> str | None:
        """What the selector calls the agent's cluster."""
        return self.cluster_selector.get("ray.io/cluster")

    @property
    def amounts(self) -> dict[str, float]:
        usual = {"CPU": self.entrypoint_num_cpus, "GPU": self.entrypoint_num_gpus}
        return {name: n for name, n in (*self.entrypoint_resources.items(), *usual.items()) if n}

    def differences(self, other: Self) -> list[str]:
        fields = [
            "rayClusterSpec, ConfigMap or Secret" if field.name == "pod" else field.encode_name
            for field in msgspec.structs.fields(self)
            if field.name != "runtime_env"
            and getattr(self, field.name) != getattr(other, field.name)
        ]
        ours, theirs = self.runtime_env, other.runtime_env
        return fields + [key for key in ours | theirs if ours.get(key) != theirs.get(key)]

    def shown(self, *, reveal: bool = False) -> dict[str, Any]:
        """Return it for a reply: files by path only, and without secrets unless `reveal`."""
        fields: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(self, pod=None))
        if self.runtime_env and not reveal:
            fields["runtimeEnv"] = redact_runtime_env(self.runtime_env)
        if pod := self.pod:
            env = pod.env if reveal else dict.fromkeys(pod.env, REDACTED)
            offer = msgspec.to_builtins(pod.offer)
            fields["pod"] = {"offer": offer, "env": env, "files": list(pod.files)}
        return fields

    def request(self) -> JobRequest:
        request = JobRequest(
            entrypoint=self.entrypoint,
            submission_id=self.job_id,
            runtime_env=self.runtime_env or None,
            metadata=self.metadata,
        )
        if self.private:
            return request  # Its resources are reserved in its own cluster, before it is submitted.
        return msgspec.structs.replace(
            request,
            entrypoint_num_cpus=self.entrypoint_num_cpus,
            entrypoint_num_gpus=self.entrypoint_num_gpus,
            entrypoint_resources=self.entrypoint_resources,
        )


class Lifecycle(Camel, frozen=True):
    """What happens around the job. A later `apply` can change it."""

    suspend: bool = False
    backoff_limit: int = 0
    pre_running_deadline_seconds: int | None = None
    shutdown_after_job_finishes: bool = False
    deletion_rules: tuple[DeletionRule, ...] = ()
    """The shutdown flag and its TTL appear here too, as a rule for any ending."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    labels: dict[str, str] = {}
    work: Work
    lifecycle: Lifecycle

    def why_not_suspendable(self) -> str | None:
        if not self.work.private:
            return "suspend needs a rayClusterSpec, and does not go with clusterSelector"
        if not self.lifecycle.shutdown_after_job_finishes:
            return "suspend removes the cluster, so it needs shutdownAfterJobFinishes: true"
        return None


class CronJob(msgspec.Struct, frozen=True, kw_only=True):
    schedule: ScheduleSpec
    template: Manifest
    """Each run is this, under a name of its own."""


class Contents(msgspec.Struct, frozen=True, kw_only=True):
    """What a file of manifests asks for."""

    rayjobs: list[Manifest]
    cron_jobs: list[CronJob]
    unused: list[dict[str, Any]]
    """The documents that none of them needs."""
    notice: str | None
    """Lists all that is ignored."""
