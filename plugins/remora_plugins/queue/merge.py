"""Putting the nodes' queues into one order, in memory that does not grow with their number."""

import heapq
import itertools

from msgspec.structs import replace

from remora.api import now_ms
from remora.api.provisional import BEFORE_THE_QUEUE
from remora_plugins.queue.views import Queue, QueueJob, QueueNode, QueueReply

_UNNUMBERED = (*BEFORE_THE_QUEUE, "array")


class MergedQueue:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.missing: dict[str, str] = {}
        self._nodes: list[QueueNode] = []
        self._running: list[QueueJob] = []
        self._waiting: list[QueueJob] = []
        self._running_count = self._waiting_count = 0

    def add(self, part: Queue) -> None:
        self._nodes += part.nodes
        self._running_count += part.running_count
        self._waiting_count += part.waiting_count
        running = self._running + part.running
        waiting = self._waiting + part.waiting
        # Both agents have a job while it is handed over. The one that has got further wins.
        started = {job.uid for job in running}
        ordered = sorted(waiting, key=lambda job: job.cause != "hand_over")
        once = {job.uid: job for job in ordered if job.uid not in started}
        self._waiting_count -= len(waiting) - len(once)
        self._running = heapq.nsmallest(self.limit, running, lambda job: (job.since, job.uid))
        self._waiting = heapq.nsmallest(self.limit, once.values(), _order)

    def reply(self) -> QueueReply:
        lists = {
            "running": (len(self._running), self._running_count),
            "waiting": (sum(job.count for job in self._waiting), self._waiting_count),
        }
        positions = itertools.count(1)
        return QueueReply(
            nodes=sorted(self._nodes, key=lambda node: (node.name, node.id)),
            running_count=self._running_count,
            waiting_count=self._waiting_count,
            running=self._running,
            waiting=[
                job if job.cause in _UNNUMBERED else replace(job, position=next(positions))
                for job in self._waiting
            ],
            generated_at=now_ms(),
            missing=dict(sorted(self.missing.items())),
            truncated={
                name: f"Only {listed:,} of {count:,} {name} jobs are listed."
                for name, (listed, count) in lists.items()
                if listed < count
            },
        )


def _order(job: QueueJob) -> tuple[bool, int, int, int, str]:
    return job.cause in BEFORE_THE_QUEUE, -job.priority, job.start_time, job.arrival, job.uid
