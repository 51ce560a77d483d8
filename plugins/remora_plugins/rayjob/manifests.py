"""Reading KubeRay's manifests, and noting what in them only Kubernetes can honour."""

import base64
import re
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec

from remora.api import BadRequest, convert
from remora_plugins.rayjob.documents import read_documents
from remora_plugins.rayjob.spec import (
    Amount,
    Camel,
    Condition,
    Deadline,
    DeletionPolicy,
    DeletionRule,
    Lifecycle,
    Manifest,
    Seconds,
    Strict,
    Work,
)
from remora_plugins.rayjob.start_params import usable_params

_KUBERNETES_ONLY = ("submissionMode", "submitterPodTemplate", "submitterConfig", "managedBy")
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?")


class _Metadata(Camel, frozen=True):
    name: str | None = None
    generate_name: str | None = None
    labels: dict[str, str] | None = None
    namespace: str | None = None
    annotations: dict[str, Any] | None = None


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
    cluster_selector: dict[str, str] = msgspec.field(default_factory=dict)
    ray_cluster_spec: dict[str, Any] | None = None


class _Document(Camel, frozen=True):
    api_version: Literal["ray.io/v1", "ray.io/v1alpha1"]
    metadata: _Metadata
    spec: dict[str, Any]


def objects(documents: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """Yield each Kubernetes object, those in a list that `kubectl get` printed too."""
    for document in documents:
        if not (isinstance(document, dict) and isinstance(document.get("kind"), str)):
            raise BadRequest("The manifest has a document with no 'kind', such as kind: RayJob.")
        if document["kind"].endswith("List") and isinstance(document.get("items"), list):
            yield from objects(document["items"])
        else:
            yield document


def read_manifests(documents: Sequence[Any]) -> tuple[list[Manifest], str | None]:
    """Return the RayJobs, and one notice of all that is ignored."""
    manifests: dict[str, Manifest] = {}
    ignored = []
    for document in objects(documents):
        if document["kind"] != "RayJob":
            ignored.append(f"the {_title(document)}")
            continue
        manifest, fields = _read_rayjob(document, f"The {_title(document)}")
        if manifests.setdefault(manifest.name, manifest) is not manifest:
            raise BadRequest(f"The manifest has two RayJobs named {manifest.name!r}.")
        if fields:
            ignored.append(f"in the RayJob {manifest.name!r}, {', '.join(fields)}")
    if not manifests:
        raise BadRequest("The manifest has no document of kind: RayJob.")
    ids = Counter(manifest.work.job_id for manifest in manifests.values())
    if shared := next((id for id, count in ids.items() if id and count > 1), None):
        raise BadRequest(f"The manifest has two RayJobs with the jobId {shared[:80]!r}.")
    notice = f"Ignored, because only Kubernetes can honour them: {'; '.join(ignored)}."
    return list(manifests.values()), notice if ignored else None


def runtime_env_of(document: Mapping[str, Any]) -> dict[str, Any]:
    subject = f"The {_title(document)}"
    return _runtime_env(_read_spec(convert(document, _Document, subject), subject), subject)


def _title(document: Mapping[str, Any]) -> str:
    metadata = document.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    return str(document["kind"])[:80] + (f" {str(name)[:80]!r}" if name else "")


def _read_spec(document: _Document, subject: str) -> _Spec:
    if document.spec.get("submissionMode") == "InteractiveMode":
        raise BadRequest(f"{subject} is in InteractiveMode; give it an entrypoint instead.")
    given = {k: v for k, v in document.spec.items() if v is not None and k not in _KUBERNETES_ONLY}
    return convert(given, _Spec, f"{subject}: its spec")


def _read_rayjob(written: Mapping[str, Any], subject: str) -> tuple[Manifest, list[str]]:
    document = convert(written, _Document, subject)
    metadata, spec = document.metadata, _read_spec(document, subject)
    params, cluster_fields = _start_params(spec, subject)
    manifest = Manifest(
        name=_name(metadata, subject),
        labels=metadata.labels or {},
        work=Work(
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
        ),
        lifecycle=msgspec.structs.replace(
            msgspec.convert(spec, Lifecycle, from_attributes=True),
            deletion_rules=_deletion_rules(spec, subject),
        ),
    )
    if spec.suspend and (problem := manifest.why_not_suspendable()):
        raise BadRequest(f"{subject}: {problem}.")
    if spec.backoff_limit and params is None:
        raise BadRequest(
            f"{subject}: backoffLimit does not go with clusterSelector; to retry on the agent's "
            "cluster, put remora/backoff-limit in spec.metadata."
        )
    return manifest, [
        *(f"metadata.{key}" for key in ("namespace", "annotations") if getattr(metadata, key)),
        *(key for key in _KUBERNETES_ONLY if document.spec.get(key)),
        *cluster_fields,
    ]


def _name(metadata: _Metadata, subject: str) -> str:
    if not (metadata.name or metadata.generate_name):
        raise BadRequest(f"{subject} lacks the key 'name' in metadata.")
    name = metadata.name or f"{metadata.generate_name}{secrets.token_hex(4)}"
    if not _NAME.fullmatch(name):
        raise BadRequest(
            f"{subject}: its name must be 1 to 63 lower-case letters and digits, with '-' or '.' "
            "only between them."
        )
    return name


def _start_params(spec: _Spec, subject: str) -> tuple[dict[str, str] | None, list[str]]:
    cluster = spec.ray_cluster_spec
    if spec.cluster_selector:
        return None, ["rayClusterSpec"] if cluster else []
    if cluster is None:
        raise BadRequest(f"{subject} needs a rayClusterSpec or a clusterSelector in its spec.")
    head = convert(cluster.get("headGroupSpec") or {}, dict[str, Any], f"{subject}: headGroupSpec")
    given = convert(
        head.get("rayStartParams") or {},
        dict[str, str | bool | int | float | None],
        f"{subject}: rayStartParams",
    )
    try:
        params, unusable = usable_params(given, has_workers=bool(cluster.get("workerGroupSpecs")))
    except BadRequest as error:
        raise BadRequest(f"{subject}: {error}.") from None
    return params, [
        *(f"rayClusterSpec.{key}" for key in cluster if key != "headGroupSpec"),
        *(f"headGroupSpec.{key}" for key in head if key != "rayStartParams"),
        *(f"rayStartParams.{name}" for name in unusable),
    ]


def _runtime_env(spec: _Spec, subject: str) -> dict[str, Any]:
    if not spec.runtime_env:
        return _mapping(spec.runtime_env_yaml, f"{subject}: runtimeEnvYAML")
    if spec.runtime_env_yaml:
        raise BadRequest(f"{subject} has both runtimeEnv and runtimeEnvYAML; keep one.")
    try:
        decoded = base64.b64decode("".join(spec.runtime_env.split()), validate=True)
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
