"""Remora: a small per-node agent for Ray clusters.

Every job's shim imports this module, so it must not import anything itself.
"""

__version__ = "0.1.0"
__all__ = ["Client"]

TYPE_CHECKING = False  # Type checkers know this name, and it spares importing `typing`.
if TYPE_CHECKING:
    from remora.client import Client
else:

    def __getattr__(name):
        if name != "Client":
            raise AttributeError(f"module 'remora' has no attribute {name!r}")
        from remora.client import Client

        return Client
