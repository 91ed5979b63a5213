"""Only the tools that vendors are known to host are left out. Any other unknown type is refused."""

from typing import Annotated, get_args, get_origin, get_type_hints

import pytest
from anthropic.types.beta import BetaToolUnionParam
from google.genai import types
from openai.types.responses import ToolParam

from tests.support import wire
from tests.support.tools import FAN, NOTE


def kinds_of(hint):
    """Returns every `type` that a union of an SDK's tools allows."""
    if isinstance(hint, str):
        return [hint]
    if members := get_args(hint)[: 1 if get_origin(hint) is Annotated else None]:
        return [kind for member in members for kind in kinds_of(member)]
    return kinds_of(get_type_hints(hint)["type"]) if hasattr(hint, "__required_keys__") else []


def post(model, api, *tools, **fields):
    body = wire.body(api, tools=[FAN], **fields)
    body["tools"] += tools
    return model.http.post(wire.path(api, body), json=body)


@pytest.mark.parametrize(("api", "union"), [("responses", ToolParam), ("messages", BetaToolUnionParam)])
def test_every_type_in_a_vendors_sdk_is_known(model, api, union):
    tools = [{"type": kind, "name": kind, "tools": []} for kind in set(kinds_of(union))]
    assert len(tools) > 15
    reply = post(model, api, *(tool for tool in tools if not tool["type"].startswith(("text_", "bash"))))
    assert "hosted_tools" in reply.headers.get("x-surecall-omitted", ""), reply.text


def test_every_tool_in_googles_sdk_is_known(model):
    names = [(name, field.alias) for name, field in types.Tool.model_fields.items() if "function" not in name]
    reply = post(model, "gemini", *({name: {}} for spellings in names for name in spellings))
    assert f"hosted_tools={2 * len(names)};" in reply.headers.get("x-surecall-omitted", ""), reply.text


@pytest.mark.parametrize("api", wire.APIS)
@pytest.mark.parametrize(
    "tool",
    [
        NOTE | {"type": "funtion"},
        NOTE["function"]["parameters"],
        {"type": ["object", "null"]},
        {"type": "web_serch_20250305", "name": "web_search"},
        {"type": "memory_lookup", "name": "recall"},
        {"type": "shell", "environment": {"type": "locl"}},
        {"type": "tool_search_tool"},
        {"functionDeclaration": [NOTE["function"]]},
        {"type": "namespace", "name": "n", "tools": [{"type": "funtion", "name": "f"}]},
    ],
    ids=lambda tool: str(tool)[:30],
)
def test_any_other_tool_is_refused_by_its_place(model, api, tool):
    reply = post(model, api, tool)
    assert (reply.status_code, "tools[1]" in reply.text) == (400, True)


@pytest.mark.parametrize(
    ("api", "choice"),
    [
        ("responses", {"type": "funtion", "name": "set_fan"}),
        ("responses", {"type": "allowed_tools", "tools": [{"name": "set_fan"}, {"type": "funtion", "name": "f"}]}),
        ("chat", {"type": "allowed_tools", "allowed_tools": {"tools": [FAN, {"type": "funtion", "name": "f"}]}}),
        ("chat", {"type": "allowed_tools", "allowed_tools": {"tools": [FAN | {"type": "funtion"}]}}),
        ("chat", FAN | {"type": "funtion"}),
    ],
)
def test_a_choice_of_an_unknown_type_is_refused(model, api, choice):
    assert "no tool of type 'funtion'" in post(model, api, tool_choice=choice).text


@pytest.mark.parametrize(("api", "word"), [("messages", "custom"), ("chat", "function")])
def test_a_mistyped_tool_is_told_its_apis_word(model, api, word):
    assert f"send `{word}`" in post(model, api, {"type": "costum", "name": "f"}).text


@pytest.mark.parametrize(("kind", "word"), [("auto", "auto"), ("any", "required"), ("none", "none")])
def test_a_mode_in_an_object_is_told_its_string(model, kind, word):
    assert f'send the string "{word}"' in wire.error("chat", post(model, "chat", tool_choice={"type": kind}))["message"]
