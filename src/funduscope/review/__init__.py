"""The review page and its local HTTP server."""
