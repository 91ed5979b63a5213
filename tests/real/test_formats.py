"""Other formats and other models, through the real engines."""

import asyncio
import json
from contextlib import AsyncExitStack
from dataclasses import replace

import jsonschema_rs
import pytest

from gateway.checkpoint import Checkpoint
from gateway.config import Config, ModelConfig
from gateway.model import Models
from gateway.plan import Planner
from gateway.prompt import Prompter
from gateway.turn import Turn
from gateway.types import Call, Message, Request, Sampling, Text, Tool, ToolChoice
from grammars.formats.known import FORMATS
from tests.processes import GRANITE, gateway
from tests.tools import WEATHER, tool, user

SHORT = {"type": "string", "maxLength": 6}
SCHEMA = tool(
    "f",
    room={"enum": ["hall", "it's"]},
    note=SHORT,
    level={"type": ["integer", "null"], "minimum": 0, "maximum": 9},
    more={"type": "object", "properties": {"on": {"type": "boolean"}, "tag": SHORT}, "required": ["tag"]},
)["function"]["parameters"]


@pytest.mark.parametrize("engine", ["embedded", pytest.param("vllm", marks=pytest.mark.vllm)])
def test_every_format_forced_on_a_hot_model_gives_valid_calls(request, engine):
    checkpoint = Checkpoint.load(GRANITE)
    where = {"url": request.getfixturevalue("running_vllm").url} if engine == "vllm" else {"engine": engine}
    config = ModelConfig(name=GRANITE, context_length=8192, **where)
    asked = Request(
        (Message("user", "Light the hall."),),
        (Tool("set_lamp", "Set a lamp.", SCHEMA, ""),),
        ToolChoice("named", ("set_lamp",)),
        max_tokens=250,
        sampling=Sampling(temperature=1.5, seed=1),
    )

    async def turn(models, name):
        prompter = Prompter(checkpoint, name)
        model = replace(models.get(GRANITE), planner=Planner(prompter, models.schemas, lambda: 8192, config, 1))
        return [event async for event in Turn(model, asked, await model.planner.plan(asked)).events()]

    async def run():
        async with AsyncExitStack() as stack:
            await (models := Models(Config(models=[config]))).start(stack)
            return await asyncio.gather(*(turn(models, name) for name in FORMATS))

    turns = dict(zip(FORMATS, asyncio.run(run()), strict=True))
    for name, events in turns.items():
        calls = [event for event in events if isinstance(event, Call)]
        assert (len(calls), events[-1].reason) in ((1, "tool_calls"), (0, "length")), name
        assert not any(isinstance(event, Text) for event in events), name
        assert all(jsonschema_rs.is_valid(SCHEMA, json.loads(call.arguments)) for call in calls), name
    assert sum(events[-1].reason == "tool_calls" for events in turns.values()) >= len(FORMATS) - 2


def test_a_model_that_knows_no_tools_gives_valid_calls(tmp_path):
    with gateway(tmp_path, name="HuggingFaceTB/SmolLM2-135M-Instruct", engine="embedded") as server:
        options = {"tools": [WEATHER], "tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 80}
        reply = (
            server.ready()
            .client()
            .chat.completions.create(model="gpt-4o", messages=user("Weather in Oslo?"), **options)
        )
        assert "generic" in server.log
    assert json.loads(reply.choices[0].message.tool_calls[0].function.arguments).keys() == {"city"}


@pytest.mark.slow
def test_a_reasoning_model_thinks_calls_and_uses_the_result(tmp_path):
    with gateway(tmp_path, name="HuggingFaceTB/SmolLM3-3B", engine="embedded", context_length=4096) as server:
        create, messages = (
            server.ready().client(timeout=3000).chat.completions.create,
            user("What is the weather in Oslo?"),
        )
        options = {
            "model": "gpt-4o",
            "tools": [WEATHER],
            "temperature": 0,
            "extra_body": {"thinking_token_budget": 120},
        }
        first = create(messages=messages, **options).choices[0].message
        messages += [first, {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": '{"celsius": 17}'}]
        second = create(messages=messages, **options).choices[0].message
    assert "Oslo" in first.reasoning_content
    assert json.loads(first.tool_calls[0].function.arguments) == {"city": "Oslo"}
    assert "17" in second.content
    assert "think>" not in second.content
