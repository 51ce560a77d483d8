"""Reserving what an entrypoint needs, and telling it what it has."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import msgspec

from remora.model.jobs import Job

GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"


class Placement(msgspec.Struct, frozen=True, kw_only=True):
    """Where a job's resources are reserved, and the variables that tell it so."""

    agent_id: str
    env: Mapping[str, str] = {}
    gpu_slots: Sequence[int] = ()
    """The places of the reserved GPUs in the node's list, if they apply to the job's list too."""

    def devices(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variable that narrows the GPUs of a job with `env` to its reservation."""
        if (reserved := self.env.get(GPU_VARIABLE)) is None:
            return {}
        given = env.get(GPU_VARIABLE, reserved)
        listed = listed_gpus(given)
        if given != reserved and self.gpu_slots and max(self.gpu_slots) < len(listed):
            return {GPU_VARIABLE: ",".join(listed[slot] for slot in self.gpu_slots)}
        if not set(ids := listed_gpus(reserved)) <= set(listed):
            # The list is too short for the reserved GPUs. Ray, too, lets the list win then.
            return {GPU_VARIABLE: ",".join(listed[: len(ids)])}
        return {GPU_VARIABLE: reserved}


def listed_gpus(text: str) -> list[str]:
    ids = (id.strip() for id in text.split(","))
    return [id for id in dict.fromkeys(ids) if id not in ("", "-1", "NoDevFiles")]


def thread_count(env: Mapping[str, str], amounts: Mapping[str, float]) -> dict[str, str]:
    """Return what Ray sets to keep numeric libraries within the reserved CPUs."""
    return {"OMP_NUM_THREADS": env.get("OMP_NUM_THREADS", str(max(int(amounts.get("CPU", 0)), 1)))}


class Reservations(Protocol):
    async def reserve(self, job: Job, explain: Callable[[str], None]) -> Placement:
        """Wait until `job.resources` are reserved, telling `explain` what the job waits for.

        A job that may run anywhere comes here too, even if it asks for no resources.

        The reservation is a hold owned by `job.attempt_key`. It moves with the job if that is
        handed over. This is called again after a restart and on the new owner, and must then
        find the same reservation. A job that has `handed_from` or `files` set must stay on this
        agent. The caller cancels this at a stop and at the start timeout.
        """
