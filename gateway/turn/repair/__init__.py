"""Validates each call and answer, and has the model correct one that is invalid."""
