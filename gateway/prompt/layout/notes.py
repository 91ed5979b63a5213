"""The gateway's own words to a model."""

import json
from collections.abc import Sequence
from datetime import date

from gateway.prompt.tools import function
from gateway.types import ANY_OBJECT, AnswerFormat, Tool


def answer_format(answer: AnswerFormat, with_tools: bool) -> str:
    if answer.grammar:
        return answer.description or ""
    lead = "When you need no more tools, give your final answer" if with_tools else "Give your answer"
    form = f"JSON only, matching this JSON Schema:\n{json.dumps(answer.schema, ensure_ascii=False)}"
    if answer.schema == ANY_OBJECT:  # shown that schema, a small model answers with it
        form = "one JSON object only."
    return f"{lead} as {form}\n{answer.description or ''}".rstrip()


def new_tools(tools: Sequence[Tool]) -> str:
    definitions = (json.dumps({"type": "function", "function": function(t, None)}, ensure_ascii=False) for t in tools)
    return "\n".join(["You can now call these tools too, in the same way as the others:", *definitions])


def only_tools(names: Sequence[str]) -> str:
    if not names:
        return "No tool can be called now. Answer the user directly."
    return f"Only these tools can be called now: {', '.join(names)}."


def new_date(today: date) -> str:
    return f"The date is now {today.isoformat()}."
