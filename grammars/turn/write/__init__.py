"""Writes the grammar of a turn. `grammars.turn.read` mirrors it."""
