"""Fails the jobs that ask for it, with a message that cannot be encoded as UTF-8."""

import os

from remora.api import JobFailure, hookimpl

REMORA_API = 1


@hookimpl
async def prepare_job(agent, job, launch):
    if "fail-with-bad-text" in (job.metadata or {}):
        raise JobFailure(os.fsdecode(b"caf\xe9.csv"))
