"""Pass 1 of the compiler turns a client's schema, in any draft or dialect, into plain draft 2020-12.

It takes parsed JSON and gives a `Document`, from which both the grammar and the validator are made.
What is not a schema raises `SchemaError` here, so the later passes can trust every keyword.

Start at `dialect.normalize`. `references` resolves each `$ref`, and `regex` parses each pattern.
"""
