"""The gateway's own words to a model."""

import json
from collections.abc import Sequence
from datetime import date

from gateway.prompt.tools import function
from gateway.types import ANY_OBJECT, AnswerFormat, Tool


def answer_format(answer: AnswerFormat, with_tools: bool) -> str:
    """Returns the instruction for a JSON answer, as it stands at the start of a prompt."""
    if answer.grammar:
        return answer.description or ""
    lead = "When you need no more tools, give your final answer" if with_tools else "Give your answer"
    form = f"JSON only, matching this JSON Schema:\n{json.dumps(answer.schema, ensure_ascii=False)}"
    if answer.schema == ANY_OBJECT:  # shown that schema, a small model answers with it
        form = "one JSON object only."
    return f"{lead} as {form}\n{answer.description or ''}".rstrip()


def late_answer_format(answer: AnswerFormat, with_tools: bool, follows_result: bool) -> str:
    """Returns the instruction for a JSON answer, as it stands at the end of a prompt.

    There a small model may copy the schema unless its keys are named first. Unless the last line says what to do
    next, it may also answer from an early result, or make the values up in place of a call.
    """
    if answer.grammar:
        return answer.description or ""
    required = answer.schema.get("required") if isinstance(answer.schema, dict) else None
    keys = f", and needs the keys {', '.join(map(str, required))}" if required and isinstance(required, list) else ""
    schema = json.dumps(answer.schema, ensure_ascii=False)
    form = f"JSON only{keys}. It is checked against this JSON Schema: {schema}"
    if answer.schema == ANY_OBJECT:
        form = "one JSON object only."
    if follows_result:
        step = f"Give it from the result above{', unless you need another tool' if with_tools else ''}."
    else:
        step = "Call a tool first if the request above needs one." if with_tools else ""
    return "\n".join(filter(None, [f"A final answer is {form}", answer.description, step]))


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
