"""Turns Gemini's own schema dialect, a subset of OpenAPI's, into JSON Schema."""

import json
from contextlib import suppress
from typing import Any

from pydantic.alias_generators import to_camel

_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_RENAMED = {"ref": "$ref", "defs": "$defs"}


def json_schema(schema: Any) -> Any:
    """Returns the JSON Schema for a schema in Gemini's dialect. What is not an object is returned as it is."""
    if not isinstance(schema, dict):
        return schema
    given = {to_camel(key) if "_" in key else key: value for key, value in schema.items() if value is not None}
    converted = {_RENAMED.get(key, key): _value(key, value) for key, value in given.items()}
    order, is_nullable = converted.pop("propertyOrdering", None), converted.pop("nullable", False)
    if isinstance(order, list) and isinstance(members := converted.get("properties"), dict):
        first = {name: members[name] for name in order if isinstance(name, str) and name in members}
        converted["properties"] = first | members
    if converted.get("type") == "type_unspecified":
        del converted["type"]
    if converted.get("format") == "enum":
        del converted["format"]
    if converted.get("type") in ("integer", "number", "boolean") and isinstance(converted.get("enum"), list):
        converted["enum"] = list(map(_unquoted, converted["enum"]))  # the dialect has only strings there
    return _or_null(converted) if is_nullable is True else converted


def _value(key: str, value: Any) -> Any:
    match key, value:
        case "type", str():
            return value.lower()
        case "properties" | "defs" | "$defs", dict():
            return {name: json_schema(member) for name, member in value.items()}
        case "anyOf", list():
            return list(map(json_schema, value))
        case "items" | "additionalProperties", _:
            return json_schema(value)
        case "ref", str():
            return value.replace("#/defs/", "#/$defs/", 1)
    return _unquoted(value) if key in _COUNTS else value  # JSON holds a 64-bit count as a string


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    if isinstance(schema.get("type"), str) and not {"enum", "anyOf", "$ref"} & schema.keys():
        return schema if schema["type"] == "null" else schema | {"type": [schema["type"], "null"]}
    outer = {key: schema.pop(key) for key in ("description", "$defs") if key in schema}
    return outer | {"anyOf": [schema, {"type": "null"}]}


def _unquoted(value: Any) -> Any:
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value)
    return value
