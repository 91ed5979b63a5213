"""Pass 2 of the compiler removes the combinators, such as `allOf`, `oneOf`, `not` and `if`.

It takes the `Document` of pass 1. For each term (the subschemas that apply to one value) it gives a union of
shapes (sets of JSON values of one type). It works on demand, as pass 3 asks for terms.

Read `shapes` for the data, then `combinators.Algebra.union`. `keywords` and `unevaluated` turn one
subschema's own keywords into shapes.
"""
