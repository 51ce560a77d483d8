"""Ray's own UI."""

REMORA_API = 1
