"""The process: it listens, and passes each request through the gate to an API."""
