"""Turns a request into prompt tokens, through the model's own chat template."""
