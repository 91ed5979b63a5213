"""Latency and throughput, on the same requests for every side."""

import secrets
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from scripts.benchmarks import bfcl
from scripts.benchmarks.client import Body, Result, model_steps, send, send_in_turn
from scripts.benchmarks.report import Table
from scripts.benchmarks.servers import GATEWAY, PLAIN_GATEWAY, SPECULATING, STRICT, Server, Sides

_ALONE = 16
_CHATS = (
    *("Explain how a heat pump works.", "Write a story about a lighthouse keeper.", "How do I plan a garden?"),
    *("Write a Python function that merges two lists.", "Why is the sky blue?", "Give me tips for sleeping better."),
)
AUTO, NAMED, CHAT = "auto, alone: p50 s", "named, alone: p50 s", "chat, alone: tokens/s"


def run(sides: Sides, concurrencies: Sequence[int], repeats: int) -> Table:
    table = Table("Speed")
    cases = bfcl.cases(["simple_python"])
    names = [*sides.given] or [GATEWAY, STRICT, SPECULATING, PLAIN_GATEWAY]
    first = secrets.randbelow(10**6) if sides.given else 0  # running servers may remember an earlier run
    for repeat in range(repeats):
        order = names[::-1] if repeat % 2 else names
        for group in [order] if sides.together else [[name] for name in order]:
            with ExitStack() as stack:
                servers = {name: stack.enter_context(sides.use(name)) for name in group}
                _measure(table, servers, cases, concurrencies, first + repeat)
    table.target("auto call, times as fast as A", table.ratios(AUTO, STRICT, GATEWAY), least=1.5)
    table.target("auto call, times as fast as B", table.ratios(AUTO, SPECULATING, GATEWAY), least=0.95)
    table.target("named call, times as fast as A", table.ratios(NAMED, STRICT, GATEWAY), least=1.8)
    table.target("named call, times as fast as B", table.ratios(NAMED, SPECULATING, GATEWAY), least=1.1)
    busy = "concurrency 32: valid calls/s"
    table.target(f"{busy}, times A's", table.ratios(busy, GATEWAY, STRICT), least=1.3)
    table.target("plain chat with speculation off, times A's", table.ratios(CHAT, PLAIN_GATEWAY, STRICT), least=0.95)
    table.target("plain chat with speculation on, times A's", table.ratios(CHAT, GATEWAY, STRICT), least=0.95)
    for steps in (f"{mode}, alone: model steps a call" for mode in ("auto", "named")):
        table.target(f"{steps}, times A's", table.ratios(steps, GATEWAY, STRICT), most=0.5)
    busiest = f"concurrency {max(concurrencies)}: valid calls/s"
    if gains := table.ratios(busiest, GATEWAY, PLAIN_GATEWAY):
        setting = "auto" if (gain := np.median(gains)) > 1 else "off"
        table.verdicts.append(
            f"{busiest}, with speculation {gain:.2f} times: at that load, set `speculation: {setting}`"
        )
    return table


def _body(case: bfcl.Case, serial: str, named: bool = False) -> Body:
    """`serial` makes the question new, so that only its tools can come from a cache."""
    message = {"role": "user", "content": f"[{serial}] {case.messages[-1]['content']}"}
    choice = {"type": "function", "function": {"name": case.functions[0]["name"]}} if named else "auto"
    return {"messages": [message], "tools": case.tools, "tool_choice": choice, "max_tokens": 200}


def _measure(
    table: Table, servers: dict[str, Server], cases: list[bfcl.Case], concurrencies: Sequence[int], repeat: int
) -> None:
    used = [cases[index % len(cases)] for index in range(max(_ALONE, *concurrencies))]
    # As in steady use, every side has seen each set of tools: its prefix is cached and its grammar compiled.
    warm = [_body(case, "warm") for case in used] + [_body(case, "warm", named=True) for case in used[:_ALONE]]
    for name, server in servers.items():
        send(server, [body | {"max_tokens": 2} for body in warm], 8, f"{name}: warming up")
    for mode in ("auto", "named"):
        before = {name: model_steps(server) for name, server in servers.items()}
        bodies = [_body(case, f"{mode}{repeat}", mode == "named") for case in used[:_ALONE]]
        for name, results in send_in_turn(servers, bodies, mode).items():
            _latencies(table, f"{mode}, alone", name, results)
            if (start := before[name]) is not None and (calls := sum(len(result.calls) for result in results)):
                table.add(
                    f"{mode}, alone: model steps a call", name, ((model_steps(servers[name]) or 0) - start) / calls
                )
    for count in (count for count in concurrencies if count > 1):
        bodies = [_body(case, f"{count}.{repeat}.{wave}") for wave in range(2) for case in used[:count]]
        for name, server in servers.items():
            results, seconds = send(server, bodies, count, f"{name}: concurrency {count}")
            table.add(f"concurrency {count}: valid calls/s", name, sum(len(r.calls) for r in results) / seconds)
            _latencies(table, f"concurrency {count}", name, results)
    chats = [{"messages": [{"role": "user", "content": f"[{repeat}] {text}"}], "max_tokens": 64} for text in _CHATS]
    for name, results in send_in_turn(servers, chats, "chat").items():
        tokens = sum(result.usage.get("completion_tokens", 0) for result in results)
        table.add(CHAT, name, tokens / sum(result.seconds for result in results))
        table.add("chat, alone: first text s", name, _percentile([result.first_text for result in results], 50))


def _latencies(table: Table, scenario: str, name: str, results: list[Result]) -> None:
    for percent in (50, 99):
        table.add(f"{scenario}: p{percent} s", name, _percentile([r.seconds for r in results if r.calls], percent))
    table.add(f"{scenario}: first valid call s", name, _percentile([result.first_call for result in results], 50))


def _percentile(values: Sequence[float | None], percent: int) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.percentile(known, percent)) if known else None
