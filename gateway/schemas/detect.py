"""Tells a schema from what only holds one. A schema ignores keys that it does not know, and so would allow anything."""

from typing import Any

_KEYWORDS = frozenset(
    {"properties", "required", "additionalProperties", "patternProperties", "items", "prefixItems", "enum", "const"}
    | {"$ref", "anyOf", "oneOf", "allOf", "not", "if", "$defs", "definitions"}
    | {"contains", "propertyNames", "unevaluatedProperties", "unevaluatedItems", "dependentSchemas"}
)
_FORMATS = ("json_schema", "json_object", "function", "text")


def is_schema(value: Any) -> bool:
    """Returns whether `value` has a keyword of JSON Schema. A `type` that names a response format is none."""
    if not isinstance(value, dict):
        return False
    return not _KEYWORDS.isdisjoint(value) or ("type" in value and value["type"] not in _FORMATS)


def only_holds_schemas(value: Any) -> bool:
    """Returns whether `value` lacks the `properties` around its fields, as `{"city": {"type": "string"}}` does."""
    return isinstance(value, dict) and not is_schema(value) and any(map(is_schema, value.values()))
