"""What a scripted model writes in many tests, and what a client makes of it."""

import json

from tests.support.scripted import call

FAN_2 = call("set_fan", speed=2)
BAD_TAGS, GOOD_TAGS = call("set_tags", tags=["a", "a"]), '{"tags": ["a"]}'
"""A call with a duplicate, and the second try that repairs it."""


def outcome(reply):
    choice = reply.choices[0]
    calls = [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls or []]
    return choice.message.content or None, calls, choice.finish_reason


def answer_format(**properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


DONE = answer_format(done={"type": "boolean"})
