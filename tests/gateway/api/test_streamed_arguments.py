"""`stream_arguments`, as the SDKs and LangChain see it."""

import json
import threading

import anthropic
import openai
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from openai.lib.streaming.chat import ChatCompletionStreamState

from grammars.formats.known import FORMATS
from grammars.formats.rendering import write_calls
from tests.support import wire
from tests.support.scripted import serving
from tests.support.tools import tool, user

ON = {"x-surecall-stream-arguments": "true"}
WRITE = tool("write", text={"type": "string", "minLength": 1}, mode={"type": "integer", "maximum": 777})
TEXT = "".join(f'line {n}: "é世" \\ <b>\n' for n in range(30)) + "end"
ERRORS = (openai.APIError, anthropic.APIError)


@pytest.fixture(scope="module", params=["hermes", "qwen3-coder"])
def writer(request):
    with serving(format=request.param) as engine:
        engine.written = lambda *modes: write_calls(
            FORMATS[request.param], [("write", {"text": TEXT, "mode": mode}) for mode in modes]
        )
        yield engine


def chat(writer, pieces, limit, headers=ON):
    state = ChatCompletionStreamState()
    for chunk in writer.chat(tools=[WRITE], stream=True, max_tokens=limit, extra_headers=headers):
        state.handle_chunk(chunk)
        pieces += (call.function.arguments for call in chunk.choices[0].delta.tool_calls or ())
    calls = state.current_completion_snapshot.choices[0].message.tool_calls
    return [json.loads(call.function.arguments) for call in calls]


def responses(writer, pieces, limit):
    options = {"tools": [wire.offer("responses", WRITE)], "max_output_tokens": limit, "extra_headers": ON}
    with writer.client.responses.stream(model="gpt-4o", input="Go.", **options) as stream:
        pieces += (event.delta for event in stream if event.type == "response.function_call_arguments.delta")
        return [json.loads(item.arguments) for item in stream.get_final_response().output]


def messages(writer, pieces, limit):
    tools = [wire.offer("messages", WRITE) | {"eager_input_streaming": True}]
    with writer.claude.messages.stream(model="claude-x", messages=user("Go."), tools=tools, max_tokens=limit) as stream:
        pieces += (event.partial_json for event in stream if event.type == "input_json")
        return [block.input for block in stream.get_final_message().content]


def langchain(api):
    def ask(writer, pieces, limit):
        options = {"api_key": "unused", "max_tokens": limit, "max_retries": 0, "default_headers": ON}
        if api == "messages":
            model = ChatAnthropic(model="claude-x", base_url=writer.url, **options)
        else:
            model = ChatOpenAI(model="gpt-4o", base_url=f"{writer.url}/v1", use_responses_api=api != "chat", **options)
        whole = None
        for chunk in model.bind_tools([WRITE]).stream("Go."):
            pieces += (call["args"] or "" for call in chunk.tool_call_chunks)
            whole = whole + chunk if whole else chunk
        return [call["args"] for call in whole.tool_calls]

    return pytest.param(ask, id=f"langchain-{api}")


CLIENTS = pytest.mark.parametrize("ask", [chat, responses, messages, *map(langchain, wire.PATHS)])


@CLIENTS
def test_whole_calls_arrive_in_pieces(writer, ask):
    writer.say(writer.written(1, 2))
    assert ask(writer, pieces := [], 1500) == [{"text": TEXT, "mode": mode} for mode in (1, 2)]
    assert len(pieces) > 100


@CLIENTS
@pytest.mark.parametrize(
    ("mode", "limit", "says"), [(1, 200, "cut short"), (999, 1500, "maximum")], ids=["cut", "invalid"]
)
def test_a_call_that_fails_once_begun_ends_in_an_error_and_is_never_closed(writer, ask, mode, limit, says):
    text = writer.written(mode)
    writer.say([text[:300], 0.05, text[300:]])
    with pytest.raises((*ERRORS, ValueError), match=says):
        ask(writer, pieces := [], limit)
    assert "line 3" in "".join(pieces)
    assert not "".join(pieces).endswith("}")


def test_pieces_leave_before_the_model_has_finished(writer):
    text, go_on = writer.written(1), threading.Event()
    writer.say([text[:400], go_on, text[400:]])
    for chunk in writer.chat(tools=[WRITE], stream=True, extra_headers=ON, timeout=20):
        if chunk.choices[0].delta.tool_calls:
            go_on.set()
    assert go_on.is_set()


def test_calls_are_held_by_default(writer):
    writer.say(writer.written(1))
    assert chat(writer, pieces := [], 1500, headers={}) == [{"text": TEXT, "mode": 1}]
    assert len(pieces) == 1
