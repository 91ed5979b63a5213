"""JSON Schemas for the types of requests and replies."""

from collections.abc import Iterable
from typing import Any

from pydantic import AliasChoices, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from gateway.api.openai.chat.request import ChatRequest
from gateway.api.openai.responses.request import ResponsesRequest
from gateway.api.parsing.options import Options
from gateway.server.reference import fields
from gateway.types import Sampling


def _format_field(path: str) -> dict[str, Any]:
    """Returns the description of a response format that holds its schema under `path`."""
    about = f"`type` is `text`, `json_object` or `json_schema`. The answer validates against the schema in `{path}`."
    return {"type": "object", "description": about}


_ANSWER_FIELDS: dict[type[Options], dict[str, Any]] = {
    ChatRequest: {"response_format": _format_field("json_schema.schema")},
    ResponsesRequest: {"text": {"type": "object", "properties": {"format": _format_field("schema")}}},
}
"""The fields that `parsing/response_format.py` reads without a model, since clients wrap a schema in many ways."""


class _Generator(GenerateJsonSchema):
    """pydantic's schema generator, with shorter names, each field's meaning, and the fields that no model reads."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def normalize_name(self, name: str) -> str:
        """Returns a component's name. Where two classes share one, pydantic puts their modules before it."""
        return super().normalize_name(name).removeprefix("gateway__api__").replace("__", ".")

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        described, model = super().model_schema(schema), schema["cls"]
        properties = described["properties"]
        if issubclass(model, Options):
            properties |= _sampling() | _ANSWER_FIELDS.get(model, {})
        for name, field_schema in properties.items():
            if about := fields.meaning(model, name):
                properties[name] = field_schema | {"description": about}
        for field in model.model_fields.values():
            if isinstance(field.validation_alias, AliasChoices):
                first, *others = dict.fromkeys(map(str, field.validation_alias.choices))
                if others:
                    also = f"Also read as {' or '.join(f'`{name}`' for name in others)}."
                    properties[first]["description"] = f"{fields.meaning(model, first)} {also}"
        return described


def _sampling() -> dict[str, Any]:
    """Returns the sampling fields, which `Options` parses from its unknown ones. Each model has its own defaults."""
    properties = Sampling.model_json_schema(schema_generator=_Generator)["properties"]
    return {name: {key: schema[key] for key in schema if key != "default"} for name, schema in properties.items()}


def of_types(types: Iterable[Any]) -> tuple[dict[Any, JsonSchemaValue], dict[str, JsonSchemaValue]]:
    """Returns the schema of each type, and the components that those refer to."""
    schemas, shared = TypeAdapter.json_schemas(
        [(type_, "validation", TypeAdapter(type_)) for type_ in dict.fromkeys(types)],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Generator,
    )
    components = {name: schema | {"title": name} for name, schema in shared["$defs"].items()}
    return {type_: schema for (type_, _), schema in schemas.items()}, components
