"""The records and errors that the client and the agent share. `remora.api` exports them."""
