"""Reading KubeRay's manifests, and noting what in them only Kubernetes can honour."""

import re
import secrets
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from remora.api import BadRequest, ScheduleSpec, convert
from remora_plugins.rayjob.config_data import ConfigData
from remora_plugins.rayjob.job_spec import read_job_spec
from remora_plugins.rayjob.objects import Metadata, is_only_named, objects, title_of, without_nulls
from remora_plugins.rayjob.spec import Camel, Contents, CronJob, Manifest, Strict

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?")
# A run's name is its RayCronJob's and a time.
_LONGEST_NAME = {"RayJob": 63, "RayCronJob": 63 - len("-YYYYMMDD-HHMMSS")}


class _Document(Camel, frozen=True):
    api_version: Literal["ray.io/v1", "ray.io/v1alpha1"]
    kind: str
    metadata: Metadata
    spec: dict[str, Any]


class _CronSpec(Strict, frozen=True):
    schedule: str
    job_template: dict[str, Any]
    time_zone: str | None = None
    suspend: bool | None = None


class _JobTemplate(Strict, frozen=True):
    spec: dict[str, Any]
    metadata: Metadata = Metadata()


def read_manifests(documents: Sequence[Any]) -> Contents:
    found = list(objects(documents))
    others = [document for document in found if not _is_work(document)]
    data = ConfigData(others)
    rayjobs, cron_jobs, ignored = [], [], []
    for written in filter(_is_work, found):
        subject = f"The {title_of(written)}"
        document = convert(written, _Document, subject)
        if document.kind == "RayJob":
            manifest, fields = _read_rayjob(document, data, subject)
            rayjobs.append(manifest)
        else:
            cron_job, fields = _read_cron_job(document, data, subject)
            cron_jobs.append(cron_job)
            manifest = cron_job.template
        if fields:
            ignored.append(f"in the {document.kind} {manifest.name!r}, {', '.join(fields)}")
    if not (rayjobs or cron_jobs):
        raise BadRequest("The manifest has no document of kind: RayJob or RayCronJob.")
    _check_unique((manifest.name for manifest in rayjobs), "RayJobs named")
    _check_unique((manifest.work.job_id for manifest in rayjobs), "RayJobs with the jobId")
    _check_unique((cron_job.schedule.name for cron_job in cron_jobs), "RayCronJobs named")
    unused = [document for document in others if not data.was_used(document)]
    names = "; ".join([*(f"the {title_of(document)}" for document in unused), *ignored])
    notice = f"Ignored, because only Kubernetes can honour them: {names}." if names else None
    return Contents(rayjobs=rayjobs, cron_jobs=cron_jobs, unused=unused, notice=notice)


def _is_work(document: dict[str, Any]) -> bool:
    """A client of the first release sends only the name of a RayCronJob, for the notice."""
    kind: str = document["kind"]
    return kind == "RayJob" or (kind == "RayCronJob" and not is_only_named(document))


def _read_rayjob(document: _Document, data: ConfigData, subject: str) -> tuple[Manifest, list[str]]:
    metadata = document.metadata
    data.namespace = metadata.namespace
    work, lifecycle, ignored = read_job_spec(document.spec, data, subject)
    manifest = Manifest(
        name=_name(document, subject), labels=metadata.labels or {}, work=work, lifecycle=lifecycle
    )
    if lifecycle.suspend and (problem := manifest.why_not_suspendable()):
        raise BadRequest(f"{subject}: {problem}.")
    unused = [f"metadata.{key}" for key in ("namespace", "annotations") if getattr(metadata, key)]
    return manifest, unused + ignored


def _read_cron_job(
    document: _Document, data: ConfigData, subject: str
) -> tuple[CronJob, list[str]]:
    spec = convert(document.spec, _CronSpec, f"{subject}: its spec")
    # KubeRay 1.7 has the spec itself here, and later versions have it beside metadata.
    nested = spec.job_template if "spec" in spec.job_template else {"spec": spec.job_template}
    given = convert(without_nulls(nested), _JobTemplate, f"{subject}: its jobTemplate")
    # An agent's job ids are unique, and no queueing controller would resume a suspended run.
    unusable = [key for key in ("jobId", "suspend") if given.spec.get(key)]
    job_spec = {key: value for key, value in given.spec.items() if key not in unusable}
    template, ignored = _read_rayjob(replace(document, spec=job_spec), data, subject)
    template = replace(template, labels=template.labels | (given.metadata.labels or {}))
    unusable += ["metadata.annotations"] if given.metadata.annotations else []
    schedule = ScheduleSpec(
        name=template.name,
        cron=spec.schedule,
        timezone=spec.time_zone or "UTC",
        paused=bool(spec.suspend),
    )
    ignored += [f"jobTemplate.{key}" for key in unusable]
    return CronJob(schedule=schedule, template=template), ignored


def _name(document: _Document, subject: str) -> str:
    metadata, longest = document.metadata, _LONGEST_NAME[document.kind]
    if not (metadata.name or metadata.generate_name):
        raise BadRequest(f"{subject} lacks the key 'name' in metadata.")
    name = metadata.name or f"{metadata.generate_name}{secrets.token_hex(4)}"
    if len(name) > longest or not _NAME.fullmatch(name):
        raise BadRequest(
            f"{subject}: its name must be 1 to {longest} lower-case letters and digits, with '-' "
            "or '.' only between them."
        )
    return name


def _check_unique(values: Iterable[str | None], what: str) -> None:
    for value, count in Counter(values).items():
        if value and count > 1:
            raise BadRequest(f"The manifest has two {what} {value[:80]!r}.")
