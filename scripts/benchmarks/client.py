"""Sends streamed Chat Completions requests, and times what a client would see."""

import asyncio
import json
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any

import aiohttp
import httpx
import jsonschema_rs
from rich.console import Console
from rich.progress import Progress

from scripts.benchmarks.servers import Server

Body = dict[str, Any]

_REST = 1.1
"""Seconds between servers. A vLLM worker spins on a core for one second after its last step."""


@dataclass
class Result:
    seconds: float = 0
    first_text: float | None = None
    first_call: float | None = None
    calls: list[tuple[str, Any]] = field(default_factory=list)
    """The valid ones."""
    text: str = ""
    repairs: str = ""
    """What Surecall says that it repaired."""
    broken: int = 0
    error: str | None = None
    usage: dict[str, Any] = field(default_factory=dict)

    @property
    def refused(self) -> bool:
        """Whether the error is the 422 for a call or answer that stayed invalid."""
        return any(code in (self.error or "") for code in ("tool_call_failed", "response_format_failed"))


def send(server: Server, bodies: Sequence[Body], concurrency: int, label: str) -> tuple[list[Result], float]:
    """The results, and the seconds that they took in all."""
    return _send([(server, body) for body in bodies], concurrency, label)


def send_in_turn(servers: Mapping[str, Server], bodies: Sequence[Body], label: str) -> dict[str, list[Result]]:
    """One request at a time, each to every server in alternating order, so that slow spells hit all alike."""
    names = [*servers]
    turns = [(name, body) for at, body in enumerate(bodies) for name in (names[::-1] if at % 2 else names)]
    results, _ = _send([(servers[name], body) for name, body in turns], 1, label)
    return {name: [r for (to, _), r in zip(turns, results, strict=True) if to == name] for name in names}


def _send(requests: Sequence[tuple[Server, Body]], concurrency: int, label: str) -> tuple[list[Result], float]:
    latest = [requests[0][0]]

    async def run() -> list[Result]:
        slots, timeout = asyncio.Semaphore(concurrency), aiohttp.ClientTimeout(total=3600)
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
        async with aiohttp.ClientSession(timeout=timeout, connector=connector, read_bufsize=2**22) as session:

            async def one(server: Server, body: Body) -> Result:
                async with slots:
                    if server != latest[0]:
                        latest[0] = server
                        await asyncio.sleep(_REST)
                    result = await _request(session, server, body)
                progress.advance(task)
                return result

            return await asyncio.gather(*starmap(one, requests))

    with Progress(console=Console(stderr=True), refresh_per_second=1) as progress:
        task, start = progress.add_task(label, total=len(requests)), time.perf_counter()
        return asyncio.run(run()), time.perf_counter() - start


async def _request(session: aiohttp.ClientSession, server: Server, body: Body) -> Result:
    result, start = Result(), time.perf_counter()
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in body.get("tools", ())}
    calls: dict[int, dict[str, str]] = {}
    options = {"model": server.model, "temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
    async with session.post(
        f"{server.url}/v1/chat/completions", json=options | body, headers=server.headers
    ) as response:
        if response.status != 200:
            result.error = await response.text()
        async for line in response.content:
            if not line.startswith(b"data: {"):
                continue
            chunk = json.loads(line[6:])
            result.repairs = chunk.get("surecall", {}).get("repairs", result.repairs)
            result.usage = chunk.get("usage") or result.usage
            result.error = str(chunk["error"]) if "error" in chunk else result.error
            for delta in (choice["delta"] for choice in chunk.get("choices", ())):
                result.text += delta.get("content") or ""
                if result.text and result.first_text is None:
                    result.first_text = time.perf_counter() - start
                for part in delta.get("tool_calls") or ():
                    call = calls.setdefault(part["index"], {"name": "", "arguments": ""})
                    for key in call:
                        call[key] += (part.get("function") or {}).get(key) or ""
                    if result.first_call is None and _valid(call, schemas):
                        result.first_call = time.perf_counter() - start
    result.seconds = time.perf_counter() - start
    result.calls = [(call["name"], json.loads(call["arguments"])) for call in calls.values() if _valid(call, schemas)]
    result.broken = len(calls) - len(result.calls) + ("tool_call>" in result.text)
    return result


def _valid(call: dict[str, str], schemas: dict[str, Any]) -> bool:
    try:
        arguments = json.loads(call["arguments"])
        return jsonschema_rs.is_valid(schemas[call["name"]], arguments, validate_formats=True)
    except (ValueError, KeyError):
        return False


def model_steps(server: Server) -> float | None:
    """How many steps vLLM has run, if this server is or has one."""
    text = httpx.get(f"{server.engine_url}/metrics", headers=server.headers).text if server.engine_url else ""
    counts = re.findall(r"(?m)^vllm:iteration_tokens_total_count\S* (\S+)", text)
    return sum(map(float, counts)) if counts else None
