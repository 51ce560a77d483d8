"""Causes whose facts are slow to bring about, such as a node that drops off the network."""

from types import SimpleNamespace

import pytest

from remora.api import JobStatus
from remora_plugins.inspect.causes import conclude
from remora_plugins.inspect.facts import Facts
from remora_plugins.inspect.ray_facts import RayFacts
from remora_plugins.inspect.tasks import Task, Tasks

FAR = {"ab": SimpleNamespace(name="far")}


def attempt(number, state):
    known = {"id": "1", "name": "load", "job_id": "01", "node_id": "ab", "pid": 77, "since": 1000}
    return Task(
        **dict.fromkeys(Task.__struct_fields__) | known | {"attempt": number, "state": state}
    )


def conclusion(*attempts, processes=(), **known):
    driver = SimpleNamespace(id="01", alive=True, start_time=0)
    facts = Facts(
        id="a",
        job=SimpleNamespace(status=JobStatus.RUNNING, metadata=None),
        node="head",
        began=0,
        time=61_000,
        stalled_after_ms=10_000,
        missing=["Cannot read the processes on 'far'."],
        only_processes=False,
        processes=list(processes),
        ray=RayFacts(drivers=[driver], tasks=Tasks(list(attempts)), **known),
    )
    return conclude(facts, [])


@pytest.mark.parametrize(
    ("known", "cause", "text"),
    [
        (
            {"dead_nodes": FAR},
            "node_lost",
            "'load' is on the node 'far', which Ray has declared dead",
        ),
        ({"nodes": FAR, "silent_agents": {"ab"}}, "node_lost", "neither Ray nor the agent answers"),
        (
            {"nodes": FAR},
            None,
            "on 'far' look at the process 77, where the task 'load' has run for",
        ),
    ],
)
def test_a_task_on_a_node_that_is_out_of_sight_is_named(known, cause, text):
    found = conclusion(attempt(0, "RUNNING"), **known)

    assert (found.cause, text in found.sentence) == (cause, True), found


def test_a_task_that_has_been_done_again_elsewhere_is_no_cause():
    assert conclusion(attempt(0, "RUNNING"), attempt(1, "FINISHED"), dead_nodes=FAR).cause is None


def test_a_polling_loop_is_spinning_even_if_it_is_sampled_asleep():
    use = {"cpu_percent": 40, "state": "sleeping"}
    poller = SimpleNamespace(pid=5, role="driver", name="python", node="head", python=True, **use)

    assert conclusion(processes=[poller]).cause == "spinning"
