"""Turns Gemini's own schema dialect, a subset of OpenAPI's, into JSON Schema."""

import json
from contextlib import suppress
from typing import Any

from pydantic.alias_generators import to_camel

_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_RENAMED = {"ref": "$ref", "defs": "$defs"}


def json_schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    given = {to_camel(key) if "_" in key else key: value for key, value in schema.items() if value is not None}
    made = {_RENAMED.get(key, key): _value(key, value) for key, value in given.items()}
    order, is_nullable = made.pop("propertyOrdering", None), made.pop("nullable", False)
    if isinstance(order, list) and isinstance(members := made.get("properties"), dict):
        made["properties"] = {
            name: members[name] for name in order if isinstance(name, str) and name in members
        } | members
    if made.get("type") == "type_unspecified":
        del made["type"]
    if made.get("format") == "enum":
        del made["format"]
    if made.get("type") in ("integer", "number", "boolean") and isinstance(made.get("enum"), list):
        made["enum"] = list(map(_unquoted, made["enum"]))  # the dialect has only strings there
    return _or_null(made) if is_nullable is True else made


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
