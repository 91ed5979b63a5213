"""Checks that are run on each real engine."""

import asyncio
import json
import re
import subprocess
import sys
from contextlib import AsyncExitStack
from dataclasses import replace

import jsonschema_rs

from gateway.config import Config, ModelConfig
from gateway.prompt.checkpoint import Checkpoint
from gateway.prompt.prompter import Prompter
from gateway.service.models import Models
from gateway.turn.loop import Turn
from gateway.turn.plan import Planner
from gateway.types import Call, Message, Request, Sampling, Text, Tool, ToolChoice
from grammars.formats.known import FORMATS
from tests.support.processes import ROOT
from tests.support.tools import tool

SHORT = {"type": "string", "maxLength": 6}
SCHEMA = tool(
    "f",
    room={"enum": ["hall", "it's"]},
    note=SHORT,
    level={"type": ["integer", "null"], "minimum": 0, "maximum": 9},
    more={"type": "object", "properties": {"on": {"type": "boolean"}, "tag": SHORT}, "required": ["tag"]},
)["function"]["parameters"]


def check_every_format(served, **where):
    """Forces a call in each format at a high temperature, and one in tags under the lenient grammar."""
    checkpoint = Checkpoint.load(served)
    config = ModelConfig(name=served, context_length=8192, **where)
    asked = Request(
        (Message("user", "Light the hall."),),
        (Tool("set_lamp", "Set a lamp.", SCHEMA, ""),),
        ToolChoice("named", ("set_lamp",)),
        max_tokens=250,
        sampling=Sampling(temperature=1.5, seed=1),
    )
    room = {"properties": {"room": {"type": "string", "maxLength": 6}}, "required": ["room"]}
    calm = replace(asked, tools=(Tool("set_lamp", "Set a lamp.", room, ""),), sampling=Sampling(temperature=0))

    async def turn(models, name, asked, exact):
        prompter = Prompter(checkpoint, name)
        model = replace(models.get(served), planner=Planner(prompter, models.schemas, lambda: 8192, config, 1))
        return [event async for event in Turn(model, asked, await model.planner.plan(asked, exact)).events()]

    async def run():
        async with AsyncExitStack() as stack:
            await (models := Models(Config(models=[config]))).start(stack)
            hot = (turn(models, name, asked, exact=True) for name in FORMATS)
            return await asyncio.gather(turn(models, "qwen3-coder", calm, exact=False), *hot)

    lenient, *hot = asyncio.run(run())
    assert [json.loads(event.arguments) for event in lenient if isinstance(event, Call)] == [{"room": "hall"}]
    turns = dict(zip(FORMATS, hot, strict=True))
    for name, events in turns.items():
        calls = [event for event in events if isinstance(event, Call)]
        assert (len(calls), events[-1].reason) in ((1, "tool_calls"), (0, "length")), name
        assert not any(isinstance(event, Text) for event in events), name
        assert all(jsonschema_rs.is_valid(SCHEMA, json.loads(call.arguments)) for call in calls), name
    assert sum(events[-1].reason == "tool_calls" for events in turns.values()) >= len(FORMATS) - 2


def run(page, server, typed=""):
    program = re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]
    line = [sys.executable, "-c", program.replace("http://127.0.0.1:8000", server.url)]
    return subprocess.check_output(line, input=typed, text=True)


def check_readme(server):
    _, english, chinese = run("README.md", server).split("get_weather ")
    assert english.startswith("{'city': 'Oslo'}")
    assert re.match(r"\{'city': '(杭州|Hangzhou)'\}", chinese)
    assert "24" in english
    assert "24" in chinese
