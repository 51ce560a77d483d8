"""The shim: the small parent of each process tree, which lets the tree outlive the agent.

This package uses only the standard library, and as little of it as it can, because its memory
is paid for every running job. It imports everything at start, so that an upgrade which replaces
these files does not disturb a shim that is running.
"""
