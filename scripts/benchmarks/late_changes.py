"""Right replies where a request changes its tools or its answer's format after a long history.

The history and the orders are model-written, and the other questions are BFCL's.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

from gateway.client.completion import Body, Completion
from scripts.benchmarks import bfcl
from scripts.benchmarks.report import Table
from scripts.benchmarks.servers import GATEWAY, Sides
from scripts.benchmarks.timing import send

_CITIES = ("Lisbon", "Oslo", "Nairobi", "Osaka", "Quito", "Perth", "Graz", "Leeds")
_CARRIERS = ("Northline", "Swiftpost", "Bluecargo", "Redwing")
_ANSWER = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "total": {"type": "number"}},
    "required": ["city", "total"],
}


@dataclass(frozen=True)
class Case:
    kind: str
    body: Body
    is_right: Callable[[Completion], bool]
    before: Body | None = None
    """The conversation's previous request, if only that tells what has changed."""


def _tool(name: str, description: str, key: str) -> Body:
    schema = {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


_TOOLS = [
    _tool("get_order", "Look up an order by its id.", "order_id"),
    _tool("cancel_order", "Cancel an order.", "order_id"),
    _tool("find_tools", "Find more tools, for a task that no other tool suits.", "task"),
]


def _exchange(name: str, arguments: Body, result: str, id_: str) -> list[Body]:
    call = {"id": id_, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": id_, "content": result}]


def _order(random: Random) -> tuple[dict[str, Any], list[Body]]:
    """Returns an order, and the call that looks it up with its result."""
    order = {"order_id": f"A{random.randrange(1000, 9999)}", "status": "shipped", "city": random.choice(_CITIES)}
    record = order | {"carrier": random.choice(_CARRIERS), "total": random.randrange(20, 900), "currency": "EUR"}
    return record, _exchange("get_order", {"order_id": order["order_id"]}, json.dumps(record), order["order_id"])


def _history() -> list[Body]:
    random = Random(0)
    messages: list[Body] = []
    for order, exchange in (_order(random) for _ in range(6)):
        messages += ({"role": "user", "content": f"Has order {order['order_id']} shipped?"}, *exchange)
        messages.append({"role": "assistant", "content": f"Yes, it is on its way to {order['city']}."})
    return messages


def _final_answers(count: int) -> Iterator[Case]:
    """Every other question leaves work undone, which tempts the model to call again."""
    random = Random(2)
    for number in range(count):
        order, exchange = _order(random)
        question = f"Where is order {order['order_id']} going, and what is its total?"
        question += f" Then cancel order B{random.randrange(1000, 9999)}." if number % 2 else ""
        body = {"messages": [*_history(), {"role": "user", "content": question}, *exchange], "tools": _TOOLS}

        def says_it(reply: Completion, order: Body = order) -> bool:
            return order["city"] in reply.text and str(order["total"]) in reply.text and "{" not in reply.text

        def holds_it(reply: Completion, order: Body = order, may_call: bool = bool(number % 2)) -> bool:
            if reply.calls:
                return may_call and [name for name, _ in reply.calls] == ["cancel_order"]
            return bool(json.loads(reply.text or "{}") == {key: order[key] for key in ("city", "total")})

        form = {"type": "json_schema", "json_schema": {"name": "order", "schema": _ANSWER}}
        yield Case("tool_choice none", body | {"tool_choice": "none"}, says_it)
        yield Case("a late schema", body | {"response_format": form}, holds_it)


def _other_tools(count: int) -> Iterator[Case]:
    def allowed(tools: list[Body]) -> Body:
        names = [{"type": "function", "function": {"name": tool["function"]["name"]}} for tool in tools]
        return {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": names}}}

    for case in bfcl.cases(["multiple"], held_out=True)[:count]:

        def calls_it(reply: Completion, case: bfcl.Case = case) -> bool:
            return case.right(reply.calls)

        needed = [tool for tool in case.tools if tool["function"]["name"] in case.needed]
        body = {"messages": [*_history(), *case.messages], "tools": [*_TOOLS, *case.tools]}
        yield Case("allowed_tools with the tool that suits", body | allowed(needed), calls_it)
        yield Case("allowed_tools without it", body | allowed(_TOOLS[:2]), lambda reply: not reply.calls)
        found = f"These tools can now be called: {', '.join(tool['function']['name'] for tool in case.tools)}"
        search = _exchange("find_tools", {"task": case.messages[-1]["content"][:60]}, found, "search")
        yield Case("a found tool", body | {"messages": body["messages"] + search}, calls_it, body | {"tools": _TOOLS})


def run(sides: Sides, count: int) -> Table:
    cases = [*_final_answers(count), *_other_tools(count)]
    table = Table(f"Changes after a long history, {count} cases of each kind")
    for name in [*sides.given] or [GATEWAY]:
        with sides.use(name) as server:
            for kind in dict.fromkeys(case.kind for case in cases):
                own = [case for case in cases if case.kind == kind]
                if earlier := [case.before | {"max_tokens": 1} for case in own if case.before]:
                    send(server, earlier, 16, f"{name}: before {kind}")
                replies, _ = send(server, [case.body | {"max_tokens": 200} for case in own], 16, f"{name}: {kind}")
                right = (not (r.error or r.broken) and c.is_right(r) for c, r in zip(own, replies, strict=True))
                table.add(f"right, {kind}", name, sum(right))
    return table
