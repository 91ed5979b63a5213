"""Pass 3 of the compiler writes the shapes as llguidance Lark.

It takes the `Algebra` of pass 2, a `Notation` and a `Mode`. It gives the rules, and a list of the constraints that
they leave to the validator, which are called deferred.

Start at `writer`, which has an example. `layouts` gives each shape a layout, from `objects`, `arrays` or
`scalars`, and the layouts write into one `rules.Rules`. `lenient` says what takes a bound's place in the
lenient modes. `listing` and `tags` write a tool's arguments for formats that do not use a JSON object.
"""
