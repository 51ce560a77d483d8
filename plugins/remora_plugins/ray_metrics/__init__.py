"""Ray's metrics."""

REMORA_API = 1
