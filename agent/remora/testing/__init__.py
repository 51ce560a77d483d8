"""pytest fixtures that give a test a real agent. Add `pytest_plugins = ["remora.testing"]`."""

from remora.testing.fixtures import agent, agent_client, agent_options, receiver, start_agent
from remora.testing.process import AgentProcess, Reply
from remora.testing.servers import Receiver
from remora.testing.waiting import eventually

__all__ = [
    "AgentProcess",
    "Receiver",
    "Reply",
    "agent",
    "agent_client",
    "agent_options",
    "eventually",
    "receiver",
    "start_agent",
]
