"""Reads what was pasted into an editor, with the APIs' own readers, and says where in it each problem is.

A problem here is advice. Whether a request is refused is for its own route to say.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from gateway.api import anthropic, gemini, inspection
from gateway.api.base import Api
from gateway.api.openai import chat, responses
from gateway.errors import InvalidRequest, InvalidSchema
from gateway.schemas.checker import COMPILE_SECONDS, SchemaChecker
from gateway.schemas.pool import WorkerLimitExceeded
from gateway.schemas.worker import CompileJob
from grammars import SchemaError
from grammars.schema.notation import JSON

Path = list[str]
"""The keys and indexes that lead to a value."""

_ANY_CONVERSATION = {"messages": [{"role": "user", "content": "."}], "input": ".", "contents": {"parts": "."}}
"""The least that a request needs beside its tools. Each API reads its own field and passes over the others."""


@dataclass(frozen=True)
class Problem:
    """A fault in what was pasted, and where it stands."""

    path: Path
    message: str


@dataclass
class Reading:
    """The result of reading what was pasted."""

    problems: list[Problem] = field(default_factory=list)
    api: str | None = None
    """The name of the API that read it."""
    tools: list[str] = field(default_factory=list)
    """The name of each tool."""
    left_out: list[str] = field(default_factory=list)


async def read_tools(body: Any, api: Api | None, schemas: SchemaChecker, max_tools: int) -> Reading:
    """Reads the tools of a request, which need have no conversation. Without `api`, its fields tell which it is."""
    if not isinstance(body, dict):
        raise InvalidRequest("The body must be an object.")
    if body.keys().isdisjoint([*_ANY_CONVERSATION, "previous_response_id"]):
        api, body = api or _api_for(body.get("tools")), _ANY_CONVERSATION | body
    api = api or inspection.recognised(body)
    try:
        _, request = inspection.translate(body, api)
    except InvalidRequest as error:
        return Reading([Problem(_path(error.param), str(error))], api.name)
    tools = request.tools[:max_tools]  # no request can have more compiled
    errors = await _errors([CompileJob(json.dumps(t.parameters), "lenient", JSON, t.grammar) for t in tools], schemas)
    problems = [
        Problem([*_path(tool.param), *_steps(error.pointer)], f"{tool.name}: {error.problem}")
        for tool, error in zip(tools, errors, strict=True)
        if error
    ]
    names = [tool.name for tool in tools]
    problems += [
        Problem([*_path(tool.param)[:-1], "name"], f"Two tools are named {tool.name!r}.")
        for index, tool in enumerate(tools)
        if tool.name in names[:index]
    ]
    if len(request.tools) > max_tools:
        problems.append(Problem(["tools"], f"This server takes at most {max_tools} tools in a request."))
    left_out = dict.fromkeys(f"{kind.replace('_', ' ')} {name}".strip() for kind, name, _ in request.omissions)
    return Reading(problems, api.name, [tool.name for tool in request.tools], list(left_out))


async def read_answer_schema(pasted: Any, schemas: SchemaChecker) -> Reading:
    """Returns a reading that holds the problem, if any, of a schema for the answer."""
    (error,) = await _errors([CompileJob(json.dumps(pasted), "lenient")], schemas)
    return Reading([Problem(_steps(error.pointer), error.problem)] if error else [])


def _api_for(entries: Any) -> Api:
    """Returns the API that reads these tools. Chat Completions reads every API's plain functions."""
    tools = [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
    kinds = {str(tool.get("type") or "function") for tool in tools} - {"function", "custom"}
    if any("functionDeclarations" in tool or "function_declarations" in tool for tool in tools):
        return gemini.API
    if any(re.search(r"_\d{8}$", kind) for kind in kinds):  # Anthropic dates the kinds of its own tools
        return anthropic.API
    return responses.API if kinds else chat.API


async def _errors(jobs: list[CompileJob], schemas: SchemaChecker) -> list[SchemaError | None]:
    try:
        outcomes = await schemas.compile(jobs)
    except WorkerLimitExceeded:
        raise InvalidSchema(f"The schemas take too much memory, or over {COMPILE_SECONDS} s, to compile.") from None
    return [outcome if isinstance(outcome, SchemaError) else None for outcome in outcomes]


def _path(param: str | None) -> Path:
    return re.findall(r"[^.\[\]]+", param or "")


def _steps(pointer: str) -> Path:
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]
