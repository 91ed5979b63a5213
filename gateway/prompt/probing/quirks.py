"""Finds what a template drops or refuses of a conversation, and the style that makes up for it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gateway.errors import StartupError
from gateway.prompt.probing.probes import AGAIN, ASK, OFFER, Probes
from gateway.prompt.tools import KEYWORD_PROBES, probe_schema
from gateway.types import Call, Message, Tool
from grammars.formats.known import NAMED_ID
from grammars.formats.learning import IDS, SAID, THOUGHT, TOOLS

_RULE, _LATE, _SAID = Message("system", "proberule"), Message("system", "probelate"), Message("assistant", SAID)
_WRITTEN = {"written_calls": True, "written_results": True}
_NO_SYSTEM = {"no_system": True, "alternating": True}


def learn_opening(probes: Probes) -> None:
    """How it takes a system prompt, tools and a reply."""
    _mend(probes, [ASK], [], {"content_parts": True})
    _mend(probes, [_RULE, ASK], [], _NO_SYSTEM)
    ways: list[dict[str, Any]] = [
        {"needs_system": True},
        *({"tools": way} for way in ("flat", "system field", "written")),
    ]
    _mend(probes, [ASK], OFFER, *ways)
    _mend(probes, [ASK, _SAID, AGAIN], [], {"needs_reasoning": True})
    tools = {keyword: [replace(OFFER[0], parameters=probe_schema(keyword))] for keyword in KEYWORD_PROBES}
    shown = frozenset(keyword for keyword in tools if "probeneedle" in probes.render([ASK], tools[keyword], True))
    probes.style = replace(probes.style, shown_keywords=None if len(shown) == len(tools) else shown)


def learn_history(probes: Probes) -> None:
    if NAMED_ID in probes.format.first[0]:
        probes.style = replace(probes.style, ids="named")
    _mend(probes, [ASK, AGAIN], [], {"alternating": True})
    _mend(
        probes, [ASK, _SAID, _LATE, AGAIN], [], {"no_late_system": True}, {"no_late_system": True, "alternating": True}
    )
    _mend(probes, [ASK, *_exchange("1st")], OFFER, {"written_results": True}, _WRITTEN)
    calling, result = _exchange("1st")
    if probes.after_ask(calling, result) == probes.after_ask(calling, Message("user", result.text)):
        probes.style = replace(probes.style, written_results=True)  # or the model takes a result for a new question
    _mend(probes, [ASK, *_exchange("1st", long_ids=True)], OFFER, {"ids": "short"})
    _mend(probes, [ASK, *_exchange("1st", "2nd")], OFFER, {"one_call_each": True}, _WRITTEN)
    ways = ["aside", "apart", "written"] if probes.format.aside else ["apart", "written"]
    beside = [ASK, *_exchange("1st", text="probetext"), _SAID, AGAIN]
    _mend(probes, beside, OFFER, *({"text_beside_calls": way} for way in ways))
    _mend(probes, [_RULE, ASK, *_exchange("1st")], OFFER, _NO_SYSTEM)
    # These are rare, and a template that refuses them gets plain turns for that request alone.
    for messages in ([_RULE, ASK, *_exchange("1st", "2nd"), _LATE], [ASK, *_exchange("1st"), AGAIN]):
        if probes.render(messages, OFFER, True):
            _mend(probes, messages, OFFER, {"no_late_system": True}, _WRITTEN)


def _mend(probes: Probes, messages: Sequence[Message], tools: Sequence[Tool], *remedies: dict[str, Any]) -> None:
    """Keeps the style if the prompt holds all of `messages` and `tools`, else takes the first remedy that helps."""
    wanted = [message.text for message in messages]
    if tools:
        wanted.append("probedescription")
    wanted += [value for m in messages for call in m.calls for value in json.loads(call.arguments).values()]
    for style in [probes.style, *(replace(probes.style, **remedy) for remedy in remedies), probes.style.plainest()]:
        rendered = probes.render(messages, tools, True, style)
        if all(text in rendered for text in wanted):
            probes.style = style
            return
    raise StartupError("its chat template drops part of a plain conversation; set `chat_template`")


def _exchange(*values: str, text: str = "", long_ids: bool = False) -> list[Message]:
    calls = tuple(
        Call(IDS[n] * 2 if long_ids else IDS[n], TOOLS[n], json.dumps({"keyone": v})) for n, v in enumerate(values)
    )
    results = [Message("tool", f"result {v[::-1]}", call_id=call.id) for call, v in zip(calls, values, strict=True)]
    return [Message("assistant", text, calls, reasoning=THOUGHT), *results]
