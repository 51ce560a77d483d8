"""Python environments: what to install, with which installer, on top of which interpreter."""
