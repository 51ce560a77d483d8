"""Reading the `spec` of a RayJob, which is also the `jobTemplate` of a RayCronJob."""

import itertools
import shlex
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from remora.api import BadRequest, convert
from remora_plugins.rayjob.cluster_spec import read_cluster
from remora_plugins.rayjob.config_data import ConfigData
from remora_plugins.rayjob.documents import read_documents
from remora_plugins.rayjob.objects import from_base64
from remora_plugins.rayjob.spec import (
    Amount,
    Condition,
    Deadline,
    DeletionPolicy,
    DeletionRule,
    Lifecycle,
    Seconds,
    Strict,
    Work,
)

_KUBERNETES_ONLY = (
    *("submissionMode", "submitterPodTemplate", "submitterConfig"),
    *("managedBy", "headFailurePolicy"),
)


class _Policy(Strict, frozen=True):
    policy: DeletionPolicy


class _Strategy(Strict, frozen=True):
    deletion_rules: tuple[DeletionRule, ...] = ()
    on_success: _Policy | None = None
    on_failure: _Policy | None = None


class _Spec(Strict, frozen=True):
    entrypoint: str
    job_id: str | None = None
    metadata: dict[str, str] = msgspec.field(default_factory=dict)
    runtime_env_yaml: str = msgspec.field(name="runtimeEnvYAML", default="")
    runtime_env: str = ""
    entrypoint_num_cpus: Amount = 0
    entrypoint_num_gpus: Amount = 0
    entrypoint_resources: str | dict[str, Any] = ""
    active_deadline_seconds: Deadline | None = None
    pre_running_deadline_seconds: Deadline | None = None
    backoff_limit: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 0
    suspend: bool = False
    shutdown_after_job_finishes: bool = False
    ttl_seconds_after_finished: Seconds = 0
    deletion_strategy: _Strategy | None = None
    deletion_policy: DeletionPolicy | None = None
    """The form of KubeRay 1.3."""
    cluster_selector: dict[str, str] = msgspec.field(default_factory=dict)
    ray_cluster_spec: dict[str, Any] | None = None


def read_job_spec(
    written: Mapping[str, Any], data: ConfigData, subject: str
) -> tuple[Work, Lifecycle, list[str]]:
    """The last item names the fields that are ignored."""
    spec = _convert(written, subject)
    ignored = [key for key in _KUBERNETES_ONLY if written.get(key)]
    params = pod = None
    if spec.cluster_selector:
        ignored += ["rayClusterSpec"] if spec.ray_cluster_spec else []
    elif spec.ray_cluster_spec is None:
        raise BadRequest(f"{subject} needs a rayClusterSpec or a clusterSelector in its spec.")
    else:
        params, pod, cluster_fields = read_cluster(spec.ray_cluster_spec, data, subject)
        ignored += cluster_fields
    work = Work(
        entrypoint=spec.entrypoint,
        job_id=spec.job_id or None,
        metadata=spec.metadata,
        runtime_env=_runtime_env(spec, subject),
        entrypoint_num_cpus=spec.entrypoint_num_cpus,
        entrypoint_num_gpus=spec.entrypoint_num_gpus,
        entrypoint_resources=_resources(spec, subject),
        active_deadline_seconds=spec.active_deadline_seconds,
        cluster_selector=spec.cluster_selector,
        ray_start_params=params,
        pod=pod,
    )
    lifecycle = msgspec.structs.replace(
        msgspec.convert(spec, Lifecycle, from_attributes=True),
        deletion_rules=_deletion_rules(spec, subject),
    )
    if spec.backoff_limit and not work.private:
        raise BadRequest(
            f"{subject}: backoffLimit does not go with clusterSelector; to retry on the agent's "
            "cluster, put remora/backoff-limit in spec.metadata."
        )
    return work, lifecycle, ignored


def runtime_env_of(written: Mapping[str, Any], subject: str) -> dict[str, Any]:
    return _runtime_env(_convert(written, subject), subject)


def _convert(written: Mapping[str, Any], subject: str) -> _Spec:
    if written.get("submissionMode") == "InteractiveMode":
        raise BadRequest(f"{subject} is in InteractiveMode; give it an entrypoint instead.")
    given = {k: v for k, v in written.items() if v is not None and k not in _KUBERNETES_ONLY}
    if "entrypoint" not in given:
        given = _from_submitter(written.get("submitterPodTemplate")) | given
    return convert(given, _Spec, f"{subject}: its spec")


def _from_submitter(template: object) -> dict[str, str]:
    """A submitter of the user's own takes the job as `ray job submit` does."""
    match template:
        case {"spec": {"containers": [{"args": list(args)}, *_]}} if "--" in args:
            words = [str(word) for word in args]
            end = words.index("--")
            flags = dict(itertools.pairwise(words[:end]))
            return {
                "entrypoint": shlex.join(words[end + 1 :]),
                "runtimeEnvYAML": flags.get("--runtime-env-json", ""),
            }
    return {}


def _runtime_env(spec: _Spec, subject: str) -> dict[str, Any]:
    if not spec.runtime_env:
        return _mapping(spec.runtime_env_yaml, f"{subject}: runtimeEnvYAML")
    if spec.runtime_env_yaml:
        raise BadRequest(f"{subject} has both runtimeEnv and runtimeEnvYAML; keep one.")
    try:
        decoded = from_base64(spec.runtime_env)
    except ValueError:
        raise BadRequest(f"{subject}: runtimeEnv is not base64; use runtimeEnvYAML.") from None
    return _mapping(decoded, f"{subject}: runtimeEnv")


def _resources(spec: _Spec, subject: str) -> dict[str, float]:
    given, subject = spec.entrypoint_resources, f"{subject}: entrypointResources"
    amounts = given if isinstance(given, dict) else _mapping(given, subject)
    return convert(amounts, dict[str, Amount], subject)


def _mapping(source: str | bytes, subject: str) -> dict[str, Any]:
    match read_documents(source, subject):
        case []:
            return {}
        case [dict(mapping)]:
            return mapping
    raise BadRequest(f"{subject} must hold keys and their values.")


def _deletion_rules(spec: _Spec, subject: str) -> tuple[DeletionRule, ...]:
    strategy, ttl = spec.deletion_strategy or _Strategy(), spec.ttl_seconds_after_finished
    if ttl and not spec.shutdown_after_job_finishes:
        raise BadRequest(
            f"{subject}: ttlSecondsAfterFinished needs shutdownAfterJobFinishes: true."
        )
    endings = (
        (strategy.on_success, Condition(job_status="SUCCEEDED", ttl_seconds=ttl)),
        (strategy.on_failure, Condition(job_status="FAILED", ttl_seconds=ttl)),
    )
    older = tuple(DeletionRule(given.policy, ending) for given, ending in endings if given)
    if spec.deletion_policy and not older:
        older = (DeletionRule(spec.deletion_policy, Condition(ttl_seconds=ttl)),)
    if strategy.deletion_rules and (older or spec.shutdown_after_job_finishes):
        raise BadRequest(
            f"{subject}: deletionRules go with neither shutdownAfterJobFinishes nor onSuccess "
            "and onFailure."
        )
    for condition in (rule.condition for rule in strategy.deletion_rules):
        if bool(condition.job_status) == bool(condition.job_deployment_status):
            raise BadRequest(
                f"{subject}: each of deletionRules needs either jobStatus or jobDeploymentStatus."
            )
    if spec.shutdown_after_job_finishes and not older:
        return (DeletionRule("DeleteCluster", Condition(ttl_seconds=ttl)),)
    return strategy.deletion_rules or older
