"""Finds a schema under any of the names that servers read it by, and refuses one that stands under another."""

from contextlib import suppress
from typing import Any

from gateway.api import wire
from gateway.errors import InvalidRequest
from gateway.schemas.detect import is_schema

NAMES = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "schema", "json_schema")
_NOT_INPUT = frozenset({"output_schema", "outputSchema", "response", "returns", "cache_control", "function", *NAMES})


def schema_in(holder: dict[str, Any], param: str) -> tuple[Any, str] | None:
    """Returns the schema that `holder` has and where the request holds it, or None if it has none."""
    found = [(as_json(holder[name]), f"{param}.{name}") for name in NAMES if holder.get(name) is not None]
    if filled := [(schema, where) for schema, where in found if schema != {}]:
        first, first_param = filled[0]
        if other := next((where for schema, where in filled if schema != first), None):
            raise InvalidRequest(f"{first_param} and {other} hold different schemas. Send one.", other)
        return first, first_param
    for key, value in holder.items():
        if key == "properties" or (key not in _NOT_INPUT and is_schema(value) and "properties" in value):
            raise InvalidRequest(f"{param}.{key:.60}: this server reads no schema there.", f"{param}.{key:.60}")
    return found[0] if found else None


def as_json(value: Any) -> Any:
    """Returns `value`, decoded if it is JSON text, since some clients send a schema as a string."""
    if isinstance(value, str):
        with suppress(InvalidRequest):
            return wire.decode(value.encode())
    return value
