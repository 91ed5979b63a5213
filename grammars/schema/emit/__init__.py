"""Pass 3 of the compiler: the shapes become Lark rules. Start at `writer`."""
