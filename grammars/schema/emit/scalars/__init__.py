"""Strings and numbers as llguidance terminals."""
