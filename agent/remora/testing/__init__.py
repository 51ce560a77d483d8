"""pytest fixtures that give a test a real agent. Add `pytest_plugins = ["remora.testing"]`."""

from remora.testing.fixtures import agent, start_agent
from remora.testing.process import AgentProcess, Reply
from remora.testing.waiting import eventually

__all__ = ["AgentProcess", "Reply", "agent", "eventually", "start_agent"]
