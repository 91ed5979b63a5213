"""This folder goes on vLLM's PYTHONPATH, so that a vLLM in any environment finds the plug-in by its entry point."""
