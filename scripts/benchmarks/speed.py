"""Latency and throughput, on the same requests for every side."""

from collections.abc import Sequence

import numpy as np

from scripts.benchmarks import bfcl
from scripts.benchmarks.client import Body, Result, model_steps, send
from scripts.benchmarks.report import Table
from scripts.benchmarks.servers import GATEWAY, PLAIN_GATEWAY, SPECULATING, STRICT, Server, Sides

_ALONE = 8
_CHATS = ("Explain how a heat pump works.", "Write a story about a lighthouse keeper.", "How do I plan a garden?")
AUTO, NAMED, STEPS = "auto, alone: p50 s", "named, alone: p50 s", "auto, alone: model steps a call"
CHAT = "chat, alone: tokens/s"


def run(sides: Sides, concurrencies: Sequence[int], repeats: int) -> Table:
    table = Table("Speed")
    cases = bfcl.cases(["simple_python"])
    names = [*sides.given] or [GATEWAY, STRICT, SPECULATING, PLAIN_GATEWAY]
    for repeat in range(repeats):
        for name in reversed(names) if repeat % 2 else names:
            with sides.use(name) as server:
                _measure(table, name, server, cases, concurrencies, repeat)
    busiest = f"concurrency {max(concurrencies)}: valid calls/s"
    table.target("auto call, times as fast as A", table.ratio(AUTO, STRICT, GATEWAY), least=1.5)
    table.target("auto call, times as fast as B", table.ratio(AUTO, SPECULATING, GATEWAY), least=0.95)
    table.target("named call, times as fast as A", table.ratio(NAMED, STRICT, GATEWAY), least=1.8)
    table.target("named call, times as fast as B", table.ratio(NAMED, SPECULATING, GATEWAY), least=1.1)
    table.target(f"{busiest}, times A's", table.ratio(busiest, GATEWAY, STRICT), least=1.3)
    table.target("plain chat with speculation off, times A's", table.ratio(CHAT, PLAIN_GATEWAY, STRICT), least=0.95)
    table.target("plain chat with speculation on, times A's", table.ratio(CHAT, GATEWAY, STRICT), least=0.95)
    table.target("model steps a call, times A's", table.ratio(STEPS, GATEWAY, STRICT), most=0.5)
    if gain := table.ratio(busiest, GATEWAY, PLAIN_GATEWAY):
        setting = "auto" if gain > 1 else "off"
        table.verdicts.append(
            f"Speculation gives {gain:.2f} times the {busiest}: at that load, set `speculation: {setting}`"
        )
    return table


def _body(case: bfcl.Case, serial: str, named: bool = False) -> Body:
    """`serial` makes the question new, so that only its tools can come from a cache."""
    message = {"role": "user", "content": f"[{serial}] {case.messages[-1]['content']}"}
    choice = {"type": "function", "function": {"name": case.functions[0]["name"]}} if named else "auto"
    return {"messages": [message], "tools": case.tools, "tool_choice": choice, "max_tokens": 200}


def _measure(
    table: Table, name: str, server: Server, cases: list[bfcl.Case], concurrencies: Sequence[int], repeat: int
) -> None:
    used = [cases[index % len(cases)] for index in range(max(_ALONE, *concurrencies))]
    # As in steady use, every side has seen each set of tools: its prefix is cached and its grammar compiled.
    warm = [_body(case, "warm") for case in used] + [_body(case, "warm", named=True) for case in used[:_ALONE]]
    send(server, [body | {"max_tokens": 2} for body in warm], 8, f"{name}: warming up")
    for mode in ("auto", "named"):
        before = model_steps(server)
        results, _ = send(
            server, [_body(c, f"{mode}{repeat}", mode == "named") for c in used[:_ALONE]], 1, f"{name}: {mode}"
        )
        _latencies(table, f"{mode}, alone", name, results)
        if before is not None and (calls := sum(len(result.calls) for result in results)):
            table.add(f"{mode}, alone: model steps a call", name, ((model_steps(server) or 0) - before) / calls)
    for count in (count for count in concurrencies if count > 1):
        bodies = [_body(case, f"{count}.{repeat}.{wave}") for wave in range(2) for case in used[:count]]
        results, seconds = send(server, bodies, count, f"{name}: concurrency {count}")
        table.add(f"concurrency {count}: valid calls/s", name, sum(len(result.calls) for result in results) / seconds)
        _latencies(table, f"concurrency {count}", name, results)
    chats = [{"messages": [{"role": "user", "content": f"[{repeat}] {text}"}], "max_tokens": 64} for text in _CHATS]
    results, seconds = send(server, chats, 1, f"{name}: chat")
    table.add(CHAT, name, sum(result.usage.get("completion_tokens", 0) for result in results) / seconds)
    table.add("chat, alone: first text s", name, _percentile([result.first_text for result in results], 50))


def _latencies(table: Table, scenario: str, name: str, results: list[Result]) -> None:
    for percent in (50, 99):
        table.add(f"{scenario}: p{percent} s", name, _percentile([r.seconds for r in results if r.calls], percent))
    table.add(f"{scenario}: first valid call s", name, _percentile([result.first_call for result in results], 50))


def _percentile(values: Sequence[float | None], percent: int) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.percentile(known, percent)) if known else None
