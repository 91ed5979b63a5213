"""Pass 2 of the compiler: a schema becomes a union of shapes. Start at `combinators`."""
