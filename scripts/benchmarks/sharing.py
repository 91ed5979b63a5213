"""What one client costs another, and what quotas and traces cost, against an engine with no model."""

import asyncio
import json
import statistics
import sys
import time
from collections.abc import AsyncIterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import pairwise
from typing import Any

import aiohttp
import httpx

from gateway.service.access.keys import digest
from scripts.benchmarks.client import Body
from scripts.benchmarks.overhead import MODEL, cpu_ms, requests
from scripts.benchmarks.replay import PACE
from scripts.benchmarks.report import Table
from scripts.benchmarks.servers import GATEWAY, Server, gateway, program

_BATCH, _FLOOD, _WORDS = 8, 200, 25
_AMBIGUOUS = "start: s\ns: s s | /[a-z ]/"
_WAIT = "p95 wait for the first token beside a flood, in requests' times"
_COST = "CPU ms a request for quotas and traces"


def _keys(**rules: Any) -> dict[str, Any]:
    return {"keys": [{"name": name, "sha256": digest(name), **rules} for name in ("flood", "person")]}


def _models(engines: dict[str, Server]) -> dict[str, Any]:
    return {"models": [{"name": name, "source": MODEL, "url": engine.url} for name, engine in engines.items()]}


def _said(text: str) -> list[Body]:
    return [{"role": "user", "content": text}]


async def _arrivals(session: aiohttp.ClientSession, server: Server, key: str, words: int) -> AsyncIterator[float]:
    body = {"model": MODEL, "messages": _said(f"PACED {words}"), "stream": True}
    async with session.post(f"{server.url}/v1/chat/completions", json=body, headers={"x-api-key": key}) as reply:
        reply.raise_for_status()
        async for data in reply.content.iter_any():
            if b"word" in data:
                yield time.perf_counter()


async def _wait_beside_a_flood(server: Server) -> float:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def ask(key: str) -> list[float]:
            start = time.perf_counter()
            return [at - start async for at in _arrivals(session, server, key, _WORDS)]

        async def flood() -> None:
            while True:
                await ask("flood")

        alone = (await ask("person"))[-1]
        flooding = [asyncio.create_task(flood()) for _ in range(_FLOOD)]
        await asyncio.sleep(alone)
        waits = [(await ask("person"))[0] for _ in range(20)]
        for task in flooding:
            task.cancel()
        await asyncio.wait(flooding)
    return statistics.quantiles(waits, n=20, method="inclusive")[-1] / alone


def _burdens() -> dict[str, Body]:
    """Each is near a limit."""
    short = _said("TEXT 1")
    call = {"id": "1", "type": "function", "function": {"name": "tool_0", "arguments": '{"text": "a"}'}}
    round_ = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": "Done."}]
    return {
        "nothing": {"messages": short},
        "1,000 new tools": requests(1, tools=1000, variant=int(time.time()))[0],
        "30 MB of text": {"messages": _said("word " * 6_000_000 + "TEXT 1")},
        "20,000 messages": {"messages": short + round_ * 10_000 + short},
        "900,000 JSON values": {"messages": short, "unknown": [{"a": [n]} for n in range(300_000)]},
        "128 choices of 1,000 words": {"messages": _said("TEXT 1000"), "n": 128},
        "a reply of 100,000 words at once": {"messages": _said("TEXT 100000"), "stream": True},
        "an ambiguous grammar": {"messages": _said("TEXT 40"), "structured_outputs": {"grammar": _AMBIGUOUS}},
    }


def _send_burden(url: str, name: str) -> int:
    body = json.dumps({"model": "apart"} | _burdens()[name])
    return httpx.post(
        f"{url}/v1/chat/completions", content=body, headers={"x-api-key": "flood"}, timeout=600
    ).status_code


async def _stall(server: Server, name: str, other_client: ProcessPoolExecutor) -> tuple[float, int]:
    """The longest delay in ms of a paced stream's token, and the status that the other client got."""
    times, sending = [], other_client.submit(_send_burden, server.url, name)
    async with aiohttp.ClientSession() as session:
        async for at in _arrivals(session, server, "person", 20_000):
            times.append(at)
            if sending.done() and len(times) > 10:
                break
    return 1000 * (max(later - earlier for earlier, later in pairwise(times)) - PACE), sending.result()


def run(repeats: int) -> Table:
    table = Table("Sharing a gateway")
    replay = [sys.executable, "-m", "scripts.benchmarks.replay", MODEL]
    quotas = _keys(requests_per_minute=10**9, tokens_per_day=10**12)
    with (
        ProcessPoolExecutor(1) as other_client,
        program([*replay, "--batch", str(_BATCH)], MODEL) as engine,
        # The burdens go to an engine of their own, so that only the gateway can delay the watched stream.
        program(replay, MODEL) as apart,
        gateway(MODEL, engine, _keys() | _models({MODEL: engine, "apart": apart})) as plain,
        gateway(MODEL, engine, quotas, {"OTEL_EXPORTER_OTLP_ENDPOINT": engine.url}) as counted,
    ):
        for _ in range(repeats):
            less, more = (cpu_ms(replace(side, key="person"), requests(1000), "quotas") for side in (plain, counted))
            table.add("CPU ms a request, with keys", GATEWAY, less)
            table.add(_COST, GATEWAY, more - less)
            table.add(_WAIT, GATEWAY, asyncio.run(_wait_beside_a_flood(plain)))
            for name in _burdens():
                delay, status = asyncio.run(_stall(plain, name, other_client))
                if status >= 500:
                    sys.exit(f"The request with {name} failed with status {status}.")
                table.add(f"worst stall in ms beside {name} (status {status})", GATEWAY, delay)
    for row, cells in table.rows.items():
        if "stall" in row:
            table.target(row, cells[GATEWAY], most=100)
    table.target(_WAIT, table.rows[_WAIT][GATEWAY], most=2)
    table.target(_COST, table.rows[_COST][GATEWAY], most=0.5)
    return table
