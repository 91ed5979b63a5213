"""Scripted sessions of a coding agent. Their histories hold fixed calls, so that every side is asked the same."""

import json
from random import Random

from gateway.client.completion import Body
from scripts.benchmarks.workloads import function_tool

_SYSTEM = "You are a coding agent. Find the cause of the failure with your tools, one call at a time."
_WORDS = ("order", "invoice", "user", "cache", "token", "report", "queue", "price", "session", "route", "batch", "item")
TOOLS = [
    function_tool("read_file", "Returns a file's text.", "path"),
    function_tool("grep", "Finds a word in the project.", "word"),
    function_tool("find_tools", "Finds more tools.", "query"),
]
DEFERRED = function_tool("run_tests", "Runs the tests of a file.", "path")
"""The tool that `find_tools` finds."""


class Session:
    """One agent's history. A line of a tool's result has about 20 tokens, and no two sessions have the same."""

    def __init__(self, seed: str) -> None:
        self.random = Random(seed)
        task = f"Ticket {seed}: the test of {self._name()} fails. Find out why."
        self.messages: list[Body] = [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": task}]

    def add_result(self, lines: int) -> None:
        """Adds a call that reads a file or searches the project, and its result."""
        name, pick = self._name, self.random.randrange
        if pick(2):
            text = (f"{n}:     {name()} = self.{name()}({name()}, limit={pick(99)})" for n in range(1, lines + 1))
            self.add_call("read_file", {"path": f"app/{name()}.py"}, "\n".join(text))
        else:
            word = name()
            text = (f"app/{name()}.py:{pick(400)}: return {word}({name()}, {pick(99)})" for _ in range(lines))
            self.add_call("grep", {"word": word}, "\n".join(text))

    def add_call(self, tool: str, arguments: Body, result: str) -> None:
        id_, function = f"call_{len(self.messages)}", {"name": tool, "arguments": json.dumps(arguments)}
        self.messages.append(
            {"role": "assistant", "tool_calls": [{"id": id_, "type": "function", "function": function}]}
        )
        self.messages.append({"role": "tool", "tool_call_id": id_, "content": result})

    def request(self, **options: object) -> Body:
        """Returns a request of Chat Completions for the next call, or for whatever `options` ask."""
        body = {"messages": [*self.messages], "tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
        return body | {"max_tokens": 40} | options

    def _name(self) -> str:
        return "_".join(self.random.sample(_WORDS, 2))


def as_responses(chat: Body, allowed: list[str]) -> Body:
    """Returns a session's request for the Responses API, which can say that a tool was found or is `allowed`."""
    items: list[Body] = []
    for message in chat["messages"]:
        match message:
            case {"tool_calls": [{"id": id_, "function": {"name": "find_tools", "arguments": arguments}}]}:
                search = {"call_id": id_, "execution": "client"}
                items.append({"type": "tool_search_call", "arguments": json.loads(arguments)} | search)
                items.append({"type": "tool_search_output", "tools": [_flat(DEFERRED)]} | search)
            case {"tool_calls": [{"id": id_, "function": function}]}:
                items.append({"type": "function_call", "call_id": id_} | function)
            case {"tool_call_id": id_, "content": result} if items[-1]["type"] == "function_call":
                items.append({"type": "function_call_output", "call_id": id_, "output": result})
            case {"role": "system" | "user" | "assistant"}:
                items.append({"type": "message"} | message)
    body = {"input": items, "tools": [*map(_flat, TOOLS)], "max_output_tokens": chat["max_tokens"], "store": False}
    body |= {"tool_choice": chat["tool_choice"], "parallel_tool_calls": False}
    if allowed:
        names = [{"type": "function", "name": name} for name in allowed]
        body["tool_choice"] = {"type": "allowed_tools", "mode": chat["tool_choice"], "tools": names}
    if "response_format" in chat:
        body["text"] = {"format": {"type": "json_schema"} | chat["response_format"]["json_schema"]}
    return body


def _flat(tool: Body) -> Body:
    return {"type": "function", **tool["function"]}
