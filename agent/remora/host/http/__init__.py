"""The listening socket, authentication and the HTTP server."""
