"""The built-in plugins: one package for each of the agent's duties."""
