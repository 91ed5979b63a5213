"""Finds what a template drops or refuses of a conversation, and the workarounds that make up for it."""

import json
from dataclasses import replace
from typing import Any

from gateway.errors import StartupError
from gateway.prompt.layout import hidden_turns
from gateway.prompt.probing.probes import AGAIN, ASK, OFFER, Probes
from gateway.prompt.tools import KEYWORD_PROBES, probe_schema
from gateway.types import Call, Message, Tool
from grammars.formats.known import NAMED_ID
from grammars.formats.learning import IDS, REPLY, THOUGHT, TOOLS

_RULE, _LATE, _REPLY = Message("system", "proberule"), Message("system", "probelate"), Message("assistant", REPLY)
_WRITTEN = {"written_calls": True, "written_results": True}
_NO_LATE_SYSTEM = {"no_late_system": True}
_NO_SYSTEM = {"no_system": True, "alternating": True}
_ROLE_CHARACTERS = 40
"""How much longer a system message's markup can be than a user's, if it only names the role."""


def learn_opening(probes: Probes) -> None:
    """Learns how the template takes a system prompt, tools and a reply."""
    _choose_workaround(probes, [ASK], [], {"content_parts": True})
    _choose_workaround(probes, [_RULE, ASK], [], _NO_SYSTEM)
    tool_places = ({"tools": place} for place in ("flat", "system field", "written"))
    _choose_workaround(probes, [ASK], OFFER, {"needs_system": True}, *tool_places)
    _choose_workaround(probes, [ASK, _REPLY, AGAIN], [], {"needs_reasoning": True})
    tools = {keyword: [replace(OFFER[0], parameters=probe_schema(keyword))] for keyword in KEYWORD_PROBES}
    shown = frozenset(keyword for keyword in tools if "probeneedle" in probes.render([ASK], tools[keyword], True))
    probes.quirks = replace(probes.quirks, shown_keywords=None if len(shown) == len(tools) else shown)


def learn_history(probes: Probes) -> None:
    """Learns how the template takes earlier calls, their results, and roles in an unusual order."""
    if NAMED_ID in probes.format.first[0]:
        probes.quirks = replace(probes.quirks, ids="named")
    _choose_workaround(probes, [ASK, AGAIN], [], {"alternating": True})
    late = [ASK, _REPLY, _LATE, AGAIN]
    _choose_workaround(probes, late, [], _NO_LATE_SYSTEM, _NO_LATE_SYSTEM | {"alternating": True})
    _choose_workaround(probes, [ASK, *_exchange("1st")], OFFER, {"written_results": True}, _WRITTEN)
    calling, result = _exchange("1st")
    if probes.after_ask(calling, result) == probes.after_ask(calling, Message("user", result.text)):
        probes.quirks = replace(probes.quirks, written_results=True)  # or the model takes a result for a new question
    _choose_workaround(probes, [ASK, *_exchange("1st", long_ids=True)], OFFER, {"ids": "short"})
    _choose_workaround(probes, [ASK, *_exchange("1st", "2nd")], OFFER, {"one_call_each": True}, _WRITTEN)
    ways = ["aside", "apart", "written"] if probes.format.aside else ["apart", "written"]
    beside = [ASK, *_exchange("1st", text="probetext"), _REPLY, AGAIN]
    _choose_workaround(probes, beside, OFFER, *({"text_beside_calls": way} for way in ways))
    _choose_workaround(probes, [_RULE, ASK, *_exchange("1st")], OFFER, _NO_SYSTEM)
    # These are rare, and a template that refuses them gets plain turns for that request alone.
    for messages in ([_RULE, ASK, *_exchange("1st", "2nd"), _LATE], [ASK, *_exchange("1st"), AGAIN]):
        if probes.render(messages, OFFER, True):
            _choose_workaround(probes, messages, OFFER, _NO_LATE_SYSTEM, _WRITTEN)
    _keep_history_before_system(probes)


def _keep_history_before_system(probes: Probes) -> None:
    """Learns how a system message can follow a result and leave the text before it as it was."""
    history = [_RULE, ASK, *_exchange("1st")]
    result = history[-1].text
    before, _, after = probes.render(history, OFFER, False).partition(result)
    turn = _next_user_turn(probes, history[1:]) or _next_user_turn(probes, [ASK, _REPLY])
    hidden = {"hidden_turn": hidden_turns.learn(after, turn, AGAIN.text)}
    ways: list[dict[str, Any]] = [{}, _NO_LATE_SYSTEM, _NO_LATE_SYSTEM | hidden]
    as_system, as_user = (probes.render([*history, m], OFFER, True) for m in (_LATE, replace(_LATE, role="user")))
    asked_again = probes.render([*history, _REPLY, AGAIN], OFFER, True)
    probes.quirks = replace(probes.quirks, rewrites_for_user=not asked_again.startswith(before + result))
    if as_user and len(as_system.partition(result)[2]) > len(as_user.partition(result)[2]) + _ROLE_CHARACTERS:
        del ways[0]  # it would list the tools again, or say that there are none
    for quirks in (replace(probes.quirks, **way) for way in ways):
        rendered = probes.render([*history, _LATE], OFFER, True, quirks)
        if rendered.startswith(before + result) and _LATE.text in rendered:
            probes.quirks = quirks
            return


def _next_user_turn(probes: Probes, messages: list[Message]) -> str:
    """Returns the text that a user's message adds after `messages`, or "" if the template refuses one there."""
    last = messages[-1].text
    without, with_turn = (probes.render(m, (), False).partition(last)[2] for m in (messages, [*messages, AGAIN]))
    return with_turn.removeprefix(without) if with_turn.startswith(without) else ""


def _choose_workaround(probes: Probes, messages: list[Message], tools: list[Tool], *ways: dict[str, Any]) -> None:
    """Keeps the quirks if the prompt holds all of `messages` and `tools`, or else adds the first way that helps."""
    wanted = [message.text for message in messages]
    if tools:
        wanted.append("probedescription")
    wanted += [value for m in messages for call in m.calls for value in json.loads(call.arguments).values()]
    for quirks in [probes.quirks, *(replace(probes.quirks, **way) for way in ways), probes.quirks.plainest()]:
        rendered = probes.render(messages, tools, True, quirks)
        if all(text in rendered for text in wanted):
            probes.quirks = quirks
            return
    raise StartupError("its chat template drops part of a plain conversation; set `chat_template`")


def _exchange(*values: str, text: str = "", long_ids: bool = False) -> list[Message]:
    """Returns a message with a call for each of `values`, and the results of those calls."""
    ids = [id_ * 2 for id_ in IDS] if long_ids else IDS
    calls = tuple(Call(ids[n], TOOLS[n], json.dumps({"keyone": value})) for n, value in enumerate(values))
    results = [Message("tool", f"result {v[::-1]}", call_id=call.id) for call, v in zip(calls, values, strict=True)]
    return [Message("assistant", text, calls, reasoning=THOUGHT), *results]
