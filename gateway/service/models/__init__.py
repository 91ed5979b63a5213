"""The served models: their files, their engines, and the registry that finds each by name."""
