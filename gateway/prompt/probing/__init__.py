"""Learns at a model's start how its chat template writes a turn, and what the template drops or refuses."""
