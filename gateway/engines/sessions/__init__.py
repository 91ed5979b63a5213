"""Lets in as many agent sessions as an engine's prefix cache holds, and has the others wait."""
