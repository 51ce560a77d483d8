"""Remora: a small per-node agent for Ray clusters.

Every job's shim imports this module, so it must not import anything itself.
"""

__version__ = "0.1.0"
