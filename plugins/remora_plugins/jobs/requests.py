"""Checking a submission, and making the first record of it."""

import re
import secrets
import string
import uuid

import msgspec

from remora.api import Agent, BadRequest, Job, JobRequest, Resources, TooLarge, now_ms
from remora.api.provisional import MAX_ID_CHARACTERS, encodable
from remora_plugins.jobs.policies import parse_policy

# Linux takes at most 128 KiB in one argument or variable, its final NUL included.
MAX_ENTRYPOINT_BYTES = 128 * 1024 - 1
# These two reach the job in one variable, which also needs room for what we add.
MAX_ENVIRONMENT_AND_METADATA_BYTES = 120 * 1024

# Ray's clients put an id into URLs as it is, where these would change its meaning.
_NOT_IN_IDS = "/\\?#%{}"
_GENERATED_ID = re.compile(r"raysubmit_[A-Za-z0-9]{16}")
_OWN_FIELDS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}


async def new_job(agent: Agent, request: JobRequest) -> Job:
    if encodable(request) is not request:
        raise BadRequest("The job has text that is not valid Unicode.")
    _check_entrypoint(request.entrypoint)
    size = len(msgspec.json.encode([request.runtime_env, request.metadata]))
    if size > MAX_ENVIRONMENT_AND_METADATA_BYTES:
        raise TooLarge(
            f"The runtime_env and metadata take {size} bytes as JSON, and the limit is "
            f"{MAX_ENVIRONMENT_AND_METADATA_BYTES}; put large values in files."
        )
    return Job(
        id=chosen_id(request) or _generated_id(),
        uid=uuid.uuid4().hex,
        owner=agent.id,
        node=agent.node_name,
        agent_url=agent.url,
        entrypoint=request.entrypoint,
        runtime_env=request.runtime_env,
        metadata=request.metadata,
        resources=_resources(request),
        policy=await parse_policy(agent, request.metadata),
        message="The job has not started yet.",
        start_time=now_ms(),
    )


def chosen_id(request: JobRequest) -> str | None:
    field = "submission_id" if request.submission_id else "job_id"
    id = request.submission_id or request.job_id
    if not id:
        return None
    if len(id) > MAX_ID_CHARACTERS:
        raise BadRequest(f"The {field} is longer than {MAX_ID_CHARACTERS} characters.")
    for character in id:
        if character in _NOT_IN_IDS or not character.isprintable():
            raise BadRequest(f"The {field} contains {character!r}, which a URL cannot carry.")
    if id in (".", "..") or id != id.strip():
        raise BadRequest(f"The {field} cannot be '.' or '..', nor start or end with a space.")
    return id


def is_generated(id: str) -> bool:
    return bool(_GENERATED_ID.fullmatch(id))


def _generated_id() -> str:
    alphabet = string.ascii_letters + string.digits
    return "raysubmit_" + "".join(
        alphabet[byte % len(alphabet)] for byte in secrets.token_bytes(16)
    )


def _check_entrypoint(entrypoint: str) -> None:
    if not entrypoint.strip():
        raise BadRequest("The entrypoint is empty.")
    if "\0" in entrypoint:
        raise BadRequest("The entrypoint contains a NUL character, which no command can hold.")
    if len(entrypoint.encode()) > MAX_ENTRYPOINT_BYTES:
        raise TooLarge(
            f"The entrypoint is longer than {MAX_ENTRYPOINT_BYTES} bytes; put it in a script."
        )


def _resources(request: JobRequest) -> Resources | None:
    amounts = dict(request.entrypoint_resources or {})
    if not all(name and name.isprintable() for name in amounts):
        raise BadRequest("The entrypoint_resources have a name that is empty or not printable.")
    for name, field in _OWN_FIELDS.items():
        if name in amounts:
            raise BadRequest(f"The entrypoint_resources name {name!r}; use entrypoint_{field}.")
        amounts[name] = getattr(request, f"entrypoint_{field}") or 0
    wanted = {name: float(amount) for name, amount in amounts.items() if amount}
    labels = request.entrypoint_label_selector or {}
    return Resources(amounts=wanted, labels=labels) if wanted or labels else None
