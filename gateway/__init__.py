"""The Surecall server."""
