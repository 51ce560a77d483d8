"""The seeded fault run: short as a test, and long as `make soak`."""
