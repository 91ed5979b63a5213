import asyncio
import time

import openai
import pytest
from pydantic import BaseModel

from gateway.config import Limits
from gateway.service.storage.responses import MemoryStore, Stored
from gateway.types import Message
from tests.support import wire
from tests.support.replies import FAN_2
from tests.support.scripted import call
from tests.support.tools import FAN, NOTE, user

TOOLS = [wire.offer("responses", FAN)]
GRAMMAR = {"syntax": "lark", "definition": 'start: "GO " /[1-9]/ "\\n"'}


@pytest.fixture(params=["whole", "streamed"])
def create(request, model):
    def create(**options):
        options = {"model": "gpt-4o", "input": "Go."} | options
        if request.param == "whole":
            return model.client.responses.create(**options)
        with model.client.responses.stream(**options) as stream:
            return stream.get_final_response()

    return create


def test_a_stored_response_continues_as_its_items_would(model, create):
    model.say(f"<think>Hm.</think>Sure.\n{FAN_2}", "Done.")
    first = create(tools=TOOLS, instructions="Only once.")
    thought, _, made = first.output
    assert (thought.content[0].text, first.output_text, made.arguments) == ("Hm.", "Sure.", '{"speed": 2}')
    result = {"type": "function_call_output", "call_id": made.call_id, "output": "ok"}
    create(tools=TOOLS, previous_response_id=first.id, input=[result])
    create(tools=TOOLS, input=[*user("Go."), *first.output, result])
    create(tools=TOOLS, input=[*user("Go."), *({"type": "item_reference", "id": i.id} for i in first.output), result])
    assert model.jobs[1].prompt == model.jobs[2].prompt == model.jobs[3].prompt
    assert f"Sure.\n{FAN_2}" in model.prompt()
    assert "Only once." not in model.prompt(1)


def test_the_store_is_private_and_forgets(model, create):
    responses, kept = model.client.responses, create()
    assert responses.retrieve(kept.id).output_text == "Fine."
    stranger = model.client.with_options(api_key="other").responses
    for attempt in (stranger.retrieve, stranger.delete):
        with pytest.raises(openai.NotFoundError):
            attempt(kept.id)
    responses.delete(kept.id)
    for gone in (kept.id, create(store=False).id):
        with pytest.raises(openai.NotFoundError, match=gone):
            create(previous_response_id=gone)


def test_the_store_is_bounded_in_bytes_and_age():
    store = MemoryStore(Limits(store_mb=1, store_seconds=1))
    for name in "abc":
        assert asyncio.run(store.put("owner", name, Stored("{}", (Message("user", name * 400_000),))))
    assert [bool(asyncio.run(store.get("owner", name))) for name in "abc"] == [False, True, True]
    assert not asyncio.run(store.put("owner", "big", Stored("x" * 2**20, ())))
    time.sleep(1.1)
    assert asyncio.run(store.get("owner", "c")) is None


def test_namespaces(model, create):
    groups = [{"type": "namespace", "name": name, "description": "", "tools": TOOLS} for name in ("house", "car")]
    model.say(call("car__set_fan", speed=1), "Done.")
    (made,) = create(input=[{"type": "additional_tools", "role": "developer", "tools": groups}, *user("Go.")]).output
    assert (made.name, made.namespace) == ("set_fan", "car")
    create(
        tools=groups,
        input=[*user("Go."), made, {"type": "function_call_output", "call_id": made.call_id, "output": ""}],
    )
    assert call("car__set_fan", speed=1) in model.prompt()
    with pytest.raises(openai.BadRequestError, match="Several namespaces"):
        create(tools=groups, tool_choice={"type": "function", "name": "set_fan"})


def test_allowed_tools(model, create):
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "save_note"}]}
    create(tools=[*TOOLS, wire.offer("responses", NOTE)], tool_choice=choice)
    assert [name in model.jobs[0].grammar for name in ("set_fan", "save_note")] == [False, True]


def test_custom_tools_on_both_apis(model, create):
    drive = {"type": "custom", "name": "drive", "format": {"type": "grammar", **GRAMMAR}}
    model.say(call("drive", input="GO 3\n"))
    (made,) = create(tools=[drive], tool_choice={"type": "custom", "name": "drive"}).output
    assert (made.type, made.input) == ("custom_tool_call", "GO 3\n")
    nested = {"type": "custom", "custom": {"name": "drive", "format": {"type": "grammar", "grammar": GRAMMAR}}}
    assert model.chat(tools=[nested]).choices[0].message.tool_calls[0].custom.input == "GO 3\n"
    model.say(call("drive", input="anything"))
    assert create(tools=[{"type": "custom", "name": "drive"}]).output[0].input == "anything"
    with pytest.raises(openai.APIError, match="did not obey"):
        create(tools=[drive])
    with pytest.raises(openai.BadRequestError, match=r"'drive'.*line 1"):
        create(tools=[drive | {"format": {"type": "grammar", "syntax": "lark", "definition": "start: <[1]>"}}])


def test_text_format(model):
    class Done(BaseModel):
        done: bool

    model.say('{"done": true}')
    assert model.client.responses.parse(model="gpt-4o", input="Go.", text_format=Done).output_parsed == Done(done=True)
