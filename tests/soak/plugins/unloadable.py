"""Fails at import, as a plugin does that lacks a dependency."""

raise ImportError("a dependency is missing")
