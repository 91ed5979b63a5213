"""The gateway's own CPU time and memory, against an engine that takes no time."""

import sys
import time
from collections.abc import Sequence

import psutil

from gateway.api.chat.request import ChatRequest
from gateway.config import ModelConfig
from gateway.model import load_prompter
from scripts.benchmarks.client import Body, send
from scripts.benchmarks.report import Table
from scripts.benchmarks.servers import GATEWAY, Server, gateway, program

MODEL = "ibm-granite/granite-4.0-350m"


def _body(tools: int = 10, turns: int = 0, reply: str = "CALL 10", variant: int = 0) -> Body:
    def tool(number: int) -> Body:
        count = {"type": "integer", "maximum": 1000 * variant + number}
        properties = {"text": {"type": "string"}, "count": count, "mode": {"enum": ["fast", "safe"]}}
        schema = {"type": "object", "properties": properties, "required": ["text"]}
        return {
            "type": "function",
            "function": {"name": f"tool_{number}", "description": "Acts.", "parameters": schema},
        }

    history = [{"role": role, "content": "Some earlier words. " * 10} for role in ("user", "assistant") * turns]
    return {"messages": [*history, {"role": "user", "content": reply}], "tools": [tool(n) for n in range(tools)]}


def _cpu(server: Server, bodies: Sequence[Body], label: str, concurrency: int = 8) -> float:
    """Milliseconds a request, of the gateway and its workers."""

    def used() -> float:
        process = psutil.Process(server.pid)
        return sum(sum(member.cpu_times()[:2]) for member in (process, *process.children()))

    send(server, bodies[:1], 1, f"{label}: warming up")
    before = used()
    results, _ = send(server, bodies, concurrency, label)
    if failed := [result.error for result in results if result.error]:
        sys.exit(failed[0])
    return 1000 * (used() - before) / len(bodies)


def _tokenizing(body: Body) -> float:
    _, prompter = load_prompter(ModelConfig(name=MODEL))
    request = ChatRequest.model_validate(body | {"model": MODEL}).neutral()
    rendered, start = prompter.render(request, request.tools).rendered, time.process_time()
    for _ in range(200):
        prompter.tokenizer.encode(rendered)
    return 1000 * (time.process_time() - start) / 200


def run(schemas: int) -> Table:
    table = Table("Gateway overhead")
    with (
        program([sys.executable, "-m", "scripts.benchmarks.replay", MODEL], MODEL) as engine,
        gateway(MODEL, engine) as server,
    ):
        whole, tokenizing = _cpu(server, [_body()] * 1000, "10 tools"), _tokenizing(_body())
        tokens = 1000 * 5000 / _cpu(server, [_body(0, reply="TEXT 5000")] * 16, "streaming")
        table.add("CPU ms a request, 10 tools", GATEWAY, whole)
        table.add("of which tokenizing", GATEWAY, tokenizing)
        table.add("streamed tokens a CPU second", GATEWAY, tokens)
        table.target("CPU ms a request besides tokenizing", whole - tokenizing, most=3)
        table.target("streamed tokens a CPU second", tokens, least=10_000)
        pairs = {
            "tools (50 to 500)": (_body(50), _body(500)),
            "history (100 to 1,000 turns)": (_body(turns=100), _body(turns=1000)),
            "argument (1,000 to 10,000 words)": (_body(reply="CALL 1000"), _body(reply="CALL 10000")),
        }
        for what, (small, large) in pairs.items():
            table.target(
                f"time for 10× the {what}",
                _cpu(server, [large] * 8, what, 1) / _cpu(server, [small] * 40, what, 1),
                most=12,
            )
        process, quarter, sizes = psutil.Process(server.pid), schemas // 40, []
        for part in range(4):
            _cpu(server, [_body(variant=1 + part * quarter + n) for n in range(quarter)], "distinct schemas", 2)
            sizes.append(sum(member.memory_info().rss for member in (process, *process.children())) / 2**20)
            table.add(f"MB with workers, after {10 * quarter * (part + 1):,} distinct schemas", GATEWAY, sizes[-1])
        table.target("memory at the end, times that at half way", sizes[3] / sizes[1], most=1.1)
    return table
