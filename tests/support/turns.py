"""Requests and scripts for the tests that run one turn under the real grammar."""

import json

import pytest

from gateway.types import AnswerFormat, Message, Request, Tool, ToolChoice
from grammars.formats.known import FORMATS
from grammars.formats.rendering import write_calls

every_format = pytest.mark.parametrize("name", FORMATS)
NAMED = ToolChoice("named", ("f",))
TEXT = {"type": "string"}


def arguments(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)[:1]}


def asking(said, schema, choice=ToolChoice(), **more):  # noqa: B008
    return Request((Message("user", said),), (Tool("f", "", schema, ""),), choice, **more)


def answering(said, schema, streamed=True):
    return Request((Message("user", said),), answer=AnswerFormat(schema, ""), streamed=streamed)


def call(model, tool="f", **given):
    return write_calls(model.syntax.format, [(tool, given)])


def got(outcome):
    return [json.loads(call.arguments) for call in outcome.calls]


def tagged(text):
    return f"<tool_call>\n<function=f>\n{text}\n</function>\n</tool_call>"
