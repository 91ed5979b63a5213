"""JSON Schemas and call formats as llguidance grammars, with the readers and validators that go with them."""

from grammars.schema import CompiledSchema, SchemaError, Unsatisfiable, Validator, compile_arguments, compile_schema

__all__ = ["CompiledSchema", "SchemaError", "Unsatisfiable", "Validator", "compile_arguments", "compile_schema"]
