"""The settings that a response repeats. Strict clients want every one, whether or not the request gave it."""

from typing import Any

from gateway.api.openai.responses.request import ResponsesRequest
from gateway.api.parsing.options import Thinking
from gateway.api.parsing.tools import flattened
from gateway.types import ANY_OBJECT, Request

_AS_SENT = (
    *("instructions", "previous_response_id", "max_output_tokens", "max_tool_calls", "truncation", "metadata"),
    *("parallel_tool_calls", "store", "safety_identifier", "prompt_cache_key", "top_logprobs"),
)
SAMPLING = ("temperature", "top_p", "presence_penalty", "frequency_penalty")


def settings(body: ResponsesRequest, request: Request) -> dict[str, Any]:
    """Returns the settings that a response repeats, but for those in `SAMPLING`, which depend on the model."""
    summary = body.reasoning.extra.get("summary") if isinstance(body.reasoning, Thinking) else None
    return {name: getattr(body, name) for name in _AS_SENT} | {
        "tools": list(map(_tool, body.tools)),
        "tool_choice": _choice(body),
        "text": {"format": _format(body, request), "verbosity": body.verbosity},
        "reasoning": {"effort": request.effort, "summary": None if summary == "none" else summary},
        "background": False,
        "service_tier": "default",
    }


def _tool(entry: dict[str, Any]) -> dict[str, Any]:
    if (entry.get("type") or "function") != "function":
        return entry
    fields, _ = flattened(entry, "function", "")
    return dict.fromkeys(("description", "parameters", "strict")) | fields | {"type": "function"}


def _choice(body: ResponsesRequest) -> Any:
    choice = body.tool_choice
    if isinstance(choice, str):
        return choice
    mode = {"mode": choice.mode} if choice.type == "allowed_tools" else {}
    return choice.model_dump(exclude_unset=True) | {"type": choice.type} | mode


def _format(body: ResponsesRequest, request: Request) -> dict[str, Any]:
    answer = request.answer
    if answer is None or answer.grammar:
        return {"type": "text"}
    sent = body.extra.get("text", {}).get("format") or {}
    if answer.schema == ANY_OBJECT and sent.get("type") != "json_schema":
        return {"type": "json_object"}
    labels = {"name": str(sent.get("name") or "answer"), "strict": bool(sent.get("strict"))}
    return {"type": "json_schema", "description": answer.description, "schema": answer.schema} | labels
