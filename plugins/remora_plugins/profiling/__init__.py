"""Stacks and CPU profiles."""

REMORA_API = 1
