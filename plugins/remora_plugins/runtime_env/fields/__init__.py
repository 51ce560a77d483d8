"""The built-in fields of a runtime_env."""
