"""A plugin's private state that is made on first use, so that an idle agent does not carry it."""

from collections.abc import Callable
from typing import TypeVar

from remora.api.agent import Agent

T = TypeVar("T")


def on_first_use(agent: Agent, state: Callable[[Agent], T]) -> T:
    """Return the agent's one `state(agent)`."""
    if agent.find(state) is None:
        agent.provide(state, state(agent))
    return agent.require(state)
