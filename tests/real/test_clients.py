"""Agent libraries, each through a tool loop with the real model."""

import asyncio

import agents
import anthropic
import pytest
from google import genai
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support import wire
from tests.support.tools import WEATHER, user

pytestmark = pytest.mark.batched
QUESTION = "What is the weather in Oslo?"
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
agents.set_tracing_disabled(True)


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"It is 23 celsius in {city}."


class Report(BaseModel):
    city: str
    celsius: int


@both_ways
def test_anthropic_sdk(server, stream):
    def create():
        options = {
            "model": "claude-x",
            "max_tokens": 100,
            "messages": messages,
            "tools": [wire.offer("messages", WEATHER)],
        }
        if not stream:
            return client.messages.create(**options)
        with client.messages.stream(**options) as events:
            return events.get_final_message()

    client, messages = anthropic.Anthropic(base_url=server.url, api_key="unused"), user(QUESTION)
    (use,) = create().content
    result = {"type": "tool_result", "tool_use_id": use.id, "content": get_weather(**use.input)}
    messages += [{"role": "assistant", "content": [use]}, *user([result])]
    assert "23" in create().content[0].text


@both_ways
def test_googles_sdk_calls_functions_by_itself(server, stream):
    client = genai.Client(api_key="unused", http_options={"base_url": server.url})
    chat = client.chats.create(model="gemini-2.5-flash", config={"tools": [get_weather], "max_output_tokens": 100})
    chunks = list(chat.send_message_stream(QUESTION)) if stream else [chat.send_message(QUESTION)]
    assert "23" in "".join(part.text or "" for chunk in chunks for part in chunk.parts)
    assert any(part.function_response for turn in chat.get_history(curated=True) for part in turn.parts)


@both_ways
def test_responses_client(server, stream):
    def create(**options):
        options |= {"model": "gpt-4o", "tools": [wire.offer("responses", WEATHER)]}
        if not stream:
            return server.client().responses.create(**options)
        with server.client().responses.stream(**options) as events:
            return events.get_final_response()

    first = create(input=QUESTION)
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": get_weather("Oslo")}
    assert "23" in create(previous_response_id=first.id, input=[result]).output_text


@both_ways
@pytest.mark.parametrize("output_type", [None, Report])
def test_agents_sdk(server, stream, output_type):
    async def run():
        model = agents.OpenAIResponsesModel("gpt-4o", AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused"))
        agent = agents.Agent("weather", model=model, tools=[agents.function_tool(get_weather)], output_type=output_type)
        if not stream:
            return await agents.Runner.run(agent, QUESTION)
        result = agents.Runner.run_streamed(agent, QUESTION)
        async for _ in result.stream_events():
            pass
        return result

    output = asyncio.run(run()).final_output
    assert output == Report(city="Oslo", celsius=23) if output_type else "23" in output


@both_ways
@pytest.mark.parametrize("api", wire.PATHS)
def test_langchain(server, stream, api):
    def ask():
        if not stream:
            return model.invoke(messages)
        first, *others = model.stream(messages)
        return sum(others, first)

    if api == "messages":
        model = ChatAnthropic(model="claude-x", base_url=server.url, api_key="unused", max_tokens=100)
    else:
        model = ChatOpenAI(
            model="gpt-4o", base_url=f"{server.url}/v1", api_key="unused", use_responses_api=api == "responses"
        )
    model, messages = model.bind_tools([get_weather]), user(QUESTION)
    messages.append(reply := ask())
    messages += [
        {"role": "tool", "tool_call_id": c["id"], "content": get_weather(**c["args"])} for c in reply.tool_calls
    ]
    assert "23" in ask().text


@both_ways
@pytest.mark.parametrize("api", wire.PATHS)
def test_pydantic_ai(server, stream, api):
    async def run():
        if api == "messages":
            model = AnthropicModel("claude-x", provider=AnthropicProvider(base_url=server.url, api_key="unused"))
        else:
            kind = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
            model = kind("gpt-4o", provider=OpenAIProvider(base_url=f"{server.url}/v1", api_key="unused"))
        agent = Agent(model, tools=[get_weather])
        if not stream:
            return (await agent.run(QUESTION)).output
        async with agent.run_stream(QUESTION) as result:
            return await result.get_output()

    assert "23" in asyncio.run(run())
