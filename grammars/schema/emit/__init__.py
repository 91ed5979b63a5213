"""Pass 3 of the compiler writes the shapes as llguidance Lark.

It takes the `Algebra` of pass 2, a `Notation` and a `Mode`. It gives the rules, and a list of the constraints that
they leave to the validator, which are called deferred.

Start at `writer`, which has an example. `layouts` gives each shape a layout, from `objects`, `arrays` or
`scalars`, and the layouts write into one `rules.Rules`. `listing` writes a tool's arguments for formats that do
not use a JSON object. The lenient grammar has a writer of its own, `lenient_writer`, which uses `lenient` and `tags`.
"""
