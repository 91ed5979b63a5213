"""vLLM: its options, its process, and the client that drives it."""
