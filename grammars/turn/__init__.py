"""A whole turn: the grammar that it is written under, and the reader that follows it."""
