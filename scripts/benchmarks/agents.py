"""Long agent runs, beside vLLM alone with a prefix cache of the same size."""

import asyncio
import json
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gateway.client import transport
from gateway.client.completion import Body, Completion
from scripts.benchmarks.agent_sessions import DEFERRED, TOOLS, Session, as_responses
from scripts.benchmarks.report import Table
from scripts.benchmarks.servers import GATEWAY, SPECULATING, STRICT, Server, Sides, gateway

PARTS = ("pressure", "room", "lone", "short")
PEERS = {"A": STRICT, "B": SPECULATING}
_NO_ADMISSION = "Surecall, no session waits"
_CACHE_TOKENS, _BLOCK, _CONTEXT = 7040, 32, 6144
_FIRST_LINES, _LINES = 56, 4
"""The lines of a session's first result, and of each later one. Four sessions end up filling the cache."""
_PAUSE = 0.5
"""The mean seconds that a tool takes."""
_HEAD_START = 1.0
"""The seconds by which the long prompt precedes the short one."""
_PRESSURE, _ROOM, _LONE = "half a cache", "room for all", "lone session"
_SCHEMA = {"type": "object", "properties": {"is_found": {"type": "boolean"}}, "required": ["is_found"]}
_FORMAT = {"type": "json_schema", "json_schema": {"name": "verdict", "schema": _SCHEMA}}


def run(sides: Sides, parts: Sequence[str], peer: str, scale: int) -> Table:
    """Runs each part once on each side. `scale` multiplies the tools' results, the context and the cache."""
    table = Table("Agents")
    sides.context = _CONTEXT * scale
    blocks = _CACHE_TOKENS * scale // _BLOCK
    sides.args = [*sides.args, "--block-size", str(_BLOCK), "--num-gpu-blocks-override", str(blocks)]
    other = PEERS[peer]
    for name in sides.given or (GATEWAY, other):
        with sides.use(name) as server:
            _Side(table, name, server, scale).measure(parts, with_admission_off=name == GATEWAY and not sides.given)
    table.target(f"{_PRESSURE}, times {peer}'s turns", table.ratios(f"{_PRESSURE}: turns/s", GATEWAY, other), 2)
    unhindered = table.ratios(f"{_ROOM}: turns/s", GATEWAY, _NO_ADMISSION)
    table.target(f"{_ROOM}, times the turns with no waiting", unhindered, 0.97)
    table.target(f"{_LONE}, times as fast as {peer}", table.ratios(f"{_LONE}, all four: s", other, GATEWAY), 2)
    return table


@dataclass(frozen=True)
class _Side:
    """One server, and its column of the table."""

    table: Table
    name: str
    server: Server
    scale: int

    def measure(self, parts: Sequence[str], with_admission_off: bool) -> None:
        asyncio.run(self._chat(Session("warm").request()))
        if "pressure" in parts:
            asyncio.run(self._sessions(_PRESSURE, "a", count=8, turns=8))
        if "room" in parts and with_admission_off:
            engine = replace(self.server, url=str(self.server.engine_url))
            with gateway(self.server.model, engine, {"limits": {"session_wait_seconds": 0}}) as server:
                other = replace(self, name=_NO_ADMISSION, server=server)
                asyncio.run(other._chat(Session("warm").request()))
                for seed, side in zip("bbcc", (self, other, other, self), strict=True):
                    # Each key has its own prefixes and drafts, so the two do the same work on one engine.
                    keyed = replace(side, server=replace(side.server, key=f"{side is self}-{seed}"))
                    asyncio.run(keyed._sessions(_ROOM, seed, count=3, turns=3))
        elif "room" in parts:
            asyncio.run(self._sessions(_ROOM, "b", count=3, turns=3))
        if "lone" in parts:
            asyncio.run(self._lone())
        if "short" in parts:
            asyncio.run(self._short_behind_long())

    async def _sessions(self, part: str, seed: str, count: int, turns: int) -> None:
        """Starts `count` sessions at once. Each ends with an answer, in the last of its `turns`."""

        async def one(session: Session) -> list[Completion]:
            replies = []
            session.add_result(_FIRST_LINES * self.scale)
            for _ in range(turns - 1):
                replies.append(await self._chat(session.request()))
                await asyncio.sleep(session.random.expovariate(1 / _PAUSE))
                session.add_result(_LINES * self.scale)
            return [*replies, await self._chat(session.request(tool_choice="none", max_tokens=8))]

        print(f"{self.name}: {part}", file=sys.stderr)
        began = time.perf_counter()
        sessions = await asyncio.gather(*(one(Session(f"{seed}{number}")) for number in range(count)))
        seconds, replies = time.perf_counter() - began, [reply for session in sessions for reply in session]
        prompts, cached, written = map(sum, zip(*(_tokens(reply.usage) for reply in replies), strict=True))
        self._add(f"{part}: turns/s", len(replies) / seconds)
        self._add(f"{part}: longest turn, with its wait, s", max(reply.seconds for reply in replies))
        self._add(f"{part}: tokens of the last prompts", sum(_tokens(session[-1].usage)[0] for session in sessions))
        self._add(f"{part}: prompt tokens computed", prompts - cached)
        self._add(f"{part}: tokens written", written)
        self._add(f"{part}: valid calls", sum(len(reply.calls) for reply in replies))

    async def _lone(self) -> None:
        """Times the requests that change a session's tools or format, once its history is cached."""
        print(f"{self.name}: {_LONE}", file=sys.stderr)
        seconds = []
        for row, chat, allowed in _changes(Session("lone"), self.scale):
            if self.name.startswith(GATEWAY):
                reply = await self._post("/responses", as_responses(chat, allowed))
            else:  # vLLM has no `allowed_tools`, so its clients send fewer tools
                tools = [tool for tool in chat["tools"] if tool["function"]["name"] in allowed] or chat["tools"]
                reply = await self._post("/chat/completions", chat | {"tools": tools})
            seconds.append(reply.seconds)
            self._add(f"{_LONE}, {row}: s", reply.seconds)
            for kind, count in zip(("prompt", "cached", "written"), _tokens(reply.json["usage"]), strict=True):
                self._add(f"{_LONE}, {row}: {kind} tokens", count)
        self._add(f"{_LONE}, all four: s", sum(seconds[1:]))

    async def _short_behind_long(self) -> None:
        """Sends a short chat just after the engine has begun a prompt of several steps."""
        print(f"{self.name}: short behind long", file=sys.stderr)
        (session := Session("long")).add_result(290 * self.scale)
        # A request without tools never waits in the gateway, so it is in the engine when the short one comes.
        document = {"messages": [{"role": "user", "content": session.messages[-1]["content"]}], "max_tokens": 1}
        long = asyncio.create_task(self._chat(document))
        await asyncio.sleep(_HEAD_START)
        short = await self._chat({"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 8})
        self._add("short behind long: first text s", short.first_text)
        self._add("short behind long: whole reply s", short.seconds)
        self._add("short behind long: the long prompt s", (await long).seconds)

    async def _chat(self, body: Body) -> Completion:
        streamed = body | {"stream": True, "stream_options": {"include_usage": True}}
        completion = Completion.read(await self._post("/chat/completions", streamed), body)
        if completion.error:
            sys.exit(f"{self.name} failed: {completion.error}")
        return completion

    async def _post(self, path: str, body: Body) -> transport.Reply:
        endpoint = transport.Endpoint(f"{self.server.url}/v1", self.server.headers)
        text = json.dumps({"model": self.server.model, "temperature": 0} | body)
        async with transport.new_session() as http:
            reply = await transport.send(http, transport.Request(endpoint, path, text))
        if reply.status != 200:
            sys.exit(f"{self.name} failed: {reply.problem}")
        return reply

    def _add(self, row: str, value: float | None) -> None:
        self.table.add(row, self.name, value)


def _changes(session: Session, scale: int) -> Iterator[tuple[str, Body, list[str]]]:
    """Yields each row's name, its request, and the tools that it is narrowed to. The first row fills the cache."""
    for _ in range(12):
        session.add_result(17 * scale)
    yield "first turn", session.request(), []
    session.add_result(_LINES * scale)
    yield "tool_choice none", session.request(tool_choice="none", max_tokens=16), []
    session.add_result(_LINES * scale)
    yield "late response_format", session.request(tool_choice="none", response_format=_FORMAT), []
    session.add_call("find_tools", {"query": "tests"}, "Found run_tests.")
    yield "found tool", session.request(tools=[*TOOLS, DEFERRED]), []
    session.add_result(_LINES * scale)
    yield "allowed_tools", session.request(tools=[*TOOLS, DEFERRED]), ["read_file", "grep"]


def _tokens(usage: Body) -> tuple[int, int, int]:
    """Returns the tokens of the prompt, those of them that were cached, and those written, for either API."""
    if "input_tokens" in usage:
        return usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"], usage["output_tokens"]
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    return usage["prompt_tokens"], cached, usage["completion_tokens"]
