"""Why a job hangs."""

REMORA_API = 1
