"""The gateway's own words to a model."""

import json
from collections.abc import Sequence
from datetime import date

from gateway.prompt.tools import function
from gateway.types import ANY_OBJECT, AnswerFormat, Tool


def answer_format(answer: AnswerFormat, with_tools: bool, is_late: bool = False) -> str:
    """Returns the instruction for a JSON answer. After a history, it must say which request the answer is for."""
    if answer.grammar:
        return answer.description or ""
    if is_late:
        lead = "When you need no more tools, answer the latest request" if with_tools else "Answer the latest request"
    else:
        lead = "When you need no more tools, give your final answer" if with_tools else "Give your answer"
    form = f"JSON only, matching this JSON Schema:\n{json.dumps(answer.schema, ensure_ascii=False)}"
    if answer.schema == ANY_OBJECT:  # shown that schema, a small model answers with it
        form = "one JSON object only."
    return f"{lead} as {form}\n{answer.description or ''}".rstrip()


def new_tools(tools: Sequence[Tool], is_mid_task: bool) -> str:
    """Returns the definitions of `tools`. In mid-task, a small model would only repeat them unless it is urged on."""
    definitions = (json.dumps({"type": "function", "function": function(t, None)}, ensure_ascii=False) for t in tools)
    urging = ["Go on with the request, and call one of them if it helps."] if is_mid_task else []
    return "\n".join(["You can now call these tools too:", *definitions, *urging])


def only_tools(names: Sequence[str]) -> str:
    if not names:
        return "No tool can be called now. Answer the user directly."
    return f"Only these tools can be called now: {', '.join(names)}."


def new_date(today: date) -> str:
    return f"The date is now {today.isoformat()}."
