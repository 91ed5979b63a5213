"""The gateway's own CPU time and memory, against an engine that takes no time."""

import json
import sys
import time
from collections.abc import Sequence
from itertools import count, product
from pathlib import Path
from typing import Any

import httpx
import psutil

from gateway.api.openai.chat.request import ChatRequest
from gateway.client.completion import Body
from gateway.engines.base import ModelSource
from gateway.prompt.checkpoint import Checkpoint
from gateway.prompt.prompter import Prompter
from scripts.benchmarks.report import Table
from scripts.benchmarks.servers import GATEWAY, Server, gateway, program
from scripts.benchmarks.timing import send

MODEL = "ibm-granite/granite-4.0-350m"
_WHOLE, _BESIDES = "CPU ms a request, 10 tools", "CPU ms a request, 10 tools, besides tokenizing"
_LONG_TURN = "CPU ms for an agent's turn of 100,000 tokens"
_STREAMED = "streamed tokens a CPU second"
_PACED = f"{_STREAMED}, each token arriving alone"

_serials = count()


def _body(tools: int = 10, turns: int = 0, reply: str = "CALL 10", variant: int = 0) -> Body:
    def tool(number: int) -> Body:
        amount = {"type": "integer", "maximum": 1000 * variant + number}
        properties = {"text": {"type": "string"}, "count": amount, "mode": {"enum": ["fast", "safe"]}}
        schema = {"type": "object", "properties": properties, "required": ["text"]}
        return {
            "type": "function",
            "function": {"name": f"tool_{number}", "description": "Acts.", "parameters": schema},
        }

    history = [{"role": role, "content": "Some earlier words. " * 10} for role in ("user", "assistant") * turns]
    question = {"role": "user", "content": f"Question {next(_serials)} is new. {reply}"}
    return {"messages": [*history, question], "tools": [tool(n) for n in range(tools)]}


def agent_turns(number: int, calls: int = 120) -> list[Body]:
    """Returns turns of one agent, each a call and a result longer. With 120 calls, they have about 100,000 tokens."""
    source = "".join(path.read_text("utf-8") for path in sorted(Path(json.__file__).parents[1].glob("[a-h]*.py")))
    body, turns = _body(tools=20), []
    for at in range(calls + number // 2):
        function = {"name": "tool_1", "arguments": json.dumps({"text": f"part_{at}.py"})}
        call = {"role": "assistant", "tool_calls": [{"id": f"call_{at}", "type": "function", "function": function}]}
        text = f"{next(_serials)} {source[3400 * at :][:3400]} CALL 10"  # new to the tokenizer's cache in every round
        result = {"role": "tool", "tool_call_id": f"call_{at}", "content": text}
        turns.append(body := body | {"messages": [*body["messages"], call, result]})
    return turns[-number:]


def _used(server: Server) -> float:
    """CPU milliseconds, of the gateway and its workers."""
    process = psutil.Process(server.pid)
    return 1000 * sum(sum(member.cpu_times()[:2]) for member in (process, *process.children()))


def cpu_ms(server: Server, bodies: Sequence[Body], label: str, concurrency: int = 8) -> float:
    send(server, bodies[:1], 1, f"{label}: warming up")
    before = _used(server)
    results, _ = send(server, bodies, concurrency, label)
    if failed := [result.error for result in results if result.error]:
        sys.exit(failed[0])
    return (_used(server) - before) / len(bodies)


def _in_each_api(chat: Body) -> dict[str, Body]:
    functions, messages = [tool["function"] for tool in chat["tools"]], chat["messages"]
    anthropic = [
        {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in functions
    ]
    return {
        "chat/completions": chat,
        "responses": {"input": messages, "tools": [{"type": "function", **function} for function in functions]},
        "messages": {"messages": messages, "tools": anthropic, "max_tokens": 10_000},
    }


def _every_api(table: Table, server: Server) -> None:
    sizes: dict[str, tuple[int, dict[str, Any]]] = {
        "10 tools": (300, {}),
        "100 tools, 100 turns, 1,000 words": (30, {"tools": 100, "turns": 100, "reply": "CALL 1000"}),
    }
    with httpx.Client(base_url=f"{server.url}/v1/", timeout=60) as client:
        for (size, (number, shape)), api, stream in product(sizes.items(), _in_each_api(_body()), (False, True)):
            options = {"model": server.model, "stream": stream}
            first, *bodies = (_in_each_api(body)[api] | options for body in requests(number + 1, **shape))
            client.post(api, json=first).raise_for_status()
            before = _used(server)
            for body in bodies:
                client.post(api, json=body).raise_for_status()
            row = f"CPU ms a request alone, {size}, {'streamed' if stream else 'whole'}"
            table.add(row, api, (_used(server) - before) / number)


def requests(number: int, **shape: Any) -> list[Body]:
    return [_body(**shape) for _ in range(number)]


def _tokenizing(prompter: Prompter, bodies: Sequence[Body]) -> float:
    parsed = [ChatRequest.model_validate(body | {"model": MODEL}).to_request() for body in bodies]
    prompts, start = [prompter.render(request, request.tools).rendered for request in parsed], time.thread_time()
    for prompt in prompts:
        prompter.tokenizer.encode(prompt)
    return 1000 * (time.thread_time() - start) / len(prompts)


def run(schemas: int, repeats: int) -> Table:
    table, prompter = Table("Gateway overhead"), Prompter(Checkpoint.load(ModelSource(MODEL)))
    growths: dict[str, list[dict[str, Any]]] = {
        "time for 10× the tools (50 to 500)": [{"tools": n} for n in (50, 500)],
        "time for 10× the history (100 to 1,000 turns)": [{"turns": n} for n in (100, 1000)],
        "time for 10× the argument (1,000 to 10,000 words)": [{"reply": f"CALL {n}"} for n in (1000, 10000)],
    }
    with (
        program([sys.executable, "-m", "scripts.benchmarks.replay", MODEL], MODEL) as engine,
        gateway(MODEL, engine) as server,
    ):
        for _ in range(repeats):
            table.add(_WHOLE, GATEWAY, whole := cpu_ms(server, requests(1000), "10 tools"))
            table.add(_BESIDES, GATEWAY, whole - _tokenizing(prompter, requests(200)))
            table.add(_LONG_TURN, GATEWAY, cpu_ms(server, agent_turns(40), "an agent", 1))
            at_once = cpu_ms(server, requests(64, tools=0, reply="TEXT 5000"), "streaming")
            table.add(_STREAMED, GATEWAY, 1000 * 5000 / at_once)
            paced = cpu_ms(server, requests(64, tools=0, reply="PACED 300"), "streaming, paced", 64)
            table.add(_PACED, GATEWAY, 1000 * 300 / paced)
            _every_api(table, server)
            for what, (small, large) in growths.items():
                times = cpu_ms(server, requests(20, **large), what, 1) / cpu_ms(server, requests(100, **small), what, 1)
                table.add(what, GATEWAY, times)
        table.target(_BESIDES, table.rows[_BESIDES][GATEWAY], most=2)
        table.target(_LONG_TURN, table.rows[_LONG_TURN][GATEWAY], most=15)
        table.target(_STREAMED, table.rows[_STREAMED][GATEWAY], least=10_000)
        table.target(_PACED, table.rows[_PACED][GATEWAY], least=15_000)
        for what in growths:
            table.target(what, table.rows[what][GATEWAY], most=12)
        process, quarter, sizes = psutil.Process(server.pid), schemas // 40, []
        for part in range(4):
            cpu_ms(server, [_body(variant=1 + part * quarter + n) for n in range(quarter)], "distinct schemas", 2)
            sizes.append(sum(member.memory_info().rss for member in (process, *process.children())) / 2**20)
            table.add(f"MB with workers, after {10 * quarter * (part + 1):,} distinct schemas", GATEWAY, sizes[-1])
        table.target("memory at the end, times that at half way", [sizes[3] / sizes[1]], most=1.1)
    return table
