"""Parses a turn's tokens back into reasoning, text and calls. `grammars.turn.write` mirrors it."""
