"""The `Logs` service. Each reader has its own place in the file, so none waits for another."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable
from pathlib import Path

from remora.api import Agent, Job, Jobs, LogChunk
from remora.api.provisional import Arrays
from remora_plugins.logs.file import LogFile
from remora_plugins.logs.text import TextPieces


class LogReader:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    async def read_job(
        self, job: Job, *, offset: int = 0, lines: int | None = None, follow: bool = False
    ) -> AsyncGenerator[LogChunk]:
        jobs = self._agent.require(Jobs)
        path = jobs.log_path(job)
        if follow and jobs.by_uid(job.uid) is None and (arrays := self._agent.find(Arrays)):
            yield LogChunk(0, b"")
            await arrays.wait_while_unmade(job)
        latest = jobs.by_uid(job.uid)
        follow = bool(
            follow and latest and not latest.status.final and latest.owner == self._agent.id
        )
        with contextlib.ExitStack() as stack:
            try:
                # A follower needs a file to watch before the job has written anything.
                file = stack.enter_context(contextlib.closing(LogFile(path, create=follow)))
            except FileNotFoundError:
                yield LogChunk(0, b"")
                return
            changed, done = asyncio.Event(), lambda: True
            if follow:
                stack.enter_context(self._agent.watch(path, changed))
                ended = asyncio.create_task(jobs.wait(job.uid))
                ended.add_done_callback(lambda _: changed.set())
                stack.callback(ended.cancel)
                done = ended.done
            async for chunk in _read(file, offset, lines, changed, done):
                yield chunk

    async def read_file(
        self,
        path: Path,
        *,
        start: int = 0,
        end: int | None = None,
        lines: int | None = None,
        follow: bool = False,
    ) -> AsyncGenerator[LogChunk]:
        changed, follow = asyncio.Event(), follow and end is None
        watching = self._agent.watch(path, changed) if follow else contextlib.nullcontext()
        with contextlib.closing(LogFile(path, end=end)) as file, watching:
            async for chunk in _read(file, start, lines, changed, lambda: not follow):
                yield chunk

    async def as_text(self, chunks: AsyncGenerator[LogChunk]) -> AsyncGenerator[bytes]:
        text = TextPieces()
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                for piece in text.feed(chunk):
                    yield piece
        for piece in text.finish():
            yield piece


async def _read(
    file: LogFile, offset: int, lines: int | None, changed: asyncio.Event, done: Callable[[], bool]
) -> AsyncGenerator[LogChunk]:
    if lines is not None:
        offset = max(offset, await file.offset_of_last_lines(lines))
    dropped = max(file.first_offset() - offset, 0)
    offset += dropped
    yield LogChunk(offset, b"", dropped)
    end = 0
    while True:
        # In this order: whatever was written before the end is then within `end`.
        changed.clear()
        last_round, earlier_end, end = done(), end, file.size()
        if end < earlier_end:  # Someone has truncated the file, and the output starts over.
            offset = 0
        while offset < end:
            chunk = await file.read(offset, end)
            yield chunk
            offset = chunk.offset + len(chunk.data)
            if not chunk.data:
                break
        if last_round:
            return
        await changed.wait()
