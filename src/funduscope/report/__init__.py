"""HTML and PDF reports of stored results."""
