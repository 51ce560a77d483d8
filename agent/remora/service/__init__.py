"""Installing the agent as a systemd service.

remora.service and agent.toml here are links to systemd/, which is how they get into the wheel.
"""
