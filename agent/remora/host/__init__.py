"""The daemon's mechanisms. Plugins reach them only through `remora.api`."""
