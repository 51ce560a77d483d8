"""Loading plugins, calling their hooks, and keeping their failures apart."""
