"""Learns a model's markup by comparing what its template writes for a few probe turns.

Each function takes the text that follows the probe's user message.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from os.path import commonprefix
from typing import Any

from grammars.formats import ID, INDEX, NAME, CallFormat, Keyed, Thinking

REPLY, THOUGHT = "probesaid", "probethought"
TOOLS = ("probealpha", "probebeta")
IDS = ("probeid01", "probeid02", "probeid03", "probeid04")

ProbeCall = tuple[str, dict[str, Any]]
Render = Callable[[Sequence[ProbeCall]], str | None]
"""A function that gives the template's text for these calls, without header and end of turn, or None if it refuses."""

_STRINGS = {"keyone": "valueone", "keytwo": "valuetwo"}
_NUMBERS = {"keyone": 7771, "keytwo": 7772}
_THINKING = (Thinking(), Thinking("[THINK]", "[/THINK]"), Thinking("<|channel>thought", "<channel|>"))
"""The markers to look for in templates that mention thinking and never render a thought."""
_TAG = re.compile(r"<[^<>]+>|\[[^\[\]]+\]")


def learn_thinking(prompt: str, plain: str, reasoned: str | None, source: str) -> tuple[Thinking, str]:
    """Returns the thinking markers and a turn's header.

    `prompt` is the generation prompt, `plain` and `reasoned` are a reply without and with a thought, and `source` is
    the template's own text.
    """
    mentioned = (known for known in _THINKING if known.open in source or known.close in source)
    thinking = next(mentioned, Thinking(expected=False))
    before, found, after = (reasoned or "").partition(THOUGHT)
    header = plain.partition(REPLY)[0]
    if header.count("<") > 1 and not prompt.startswith(header) and prompt.endswith(header[header.index("<", 1) :]):
        prompt = header  # the prompt ends with a further instruction before the header
    words = prompt.removeprefix(before).strip()
    if found and REPLY in after and prompt.startswith(before) and words and not _TAG.search(words):
        return Thinking(words, after.partition(REPLY)[0].strip()), before  # it opens a thought with words
    if found and REPLY in after and (tags := list(_TAG.finditer(before))):
        own = before.startswith(prompt) and before.removeprefix(prompt).strip()
        header = prompt if own else before[: tags[-1].start()]
        between, frame = after.partition(REPLY)[0], plain.partition(REPLY)[0].removeprefix(header)
        close = between.removesuffix(frame).strip() or between.strip()
        opening = before.removeprefix(header)
        return Thinking(opening.rstrip() if opening.startswith(" ") else opening.strip(), close), header
    return thinking, re.sub(rf"({re.escape(thinking.open)}\s*)?({re.escape(thinking.close)}\s*)?\Z", "", prompt)


def with_reply(reasoned: str) -> str | None:
    """Rewrites a thought before a call to look like one before a reply. The first tag after the thought closes it."""
    before, _, after = reasoned.partition(THOUGHT)
    return (tag := _TAG.search(after)) and f"{before}{THOUGHT}{tag[0]}{REPLY}"


def after_header(text: str, header: str, thinking: Thinking) -> str:
    """Returns what the model itself would write of `text`: no header, and no empty thinking block."""
    # Some templates space a header otherwise in the history than in the prompt.
    trailing = header.removeprefix(header.rstrip())
    found = re.match(r"\s*" + r"\s*".join(map(re.escape, "".join(header.split()))), text)
    if found and header.strip() and not text.startswith(header):
        text = text[found.end() :].removeprefix(trailing)
    else:
        text = text.removeprefix(_common_start(header, text))
    opening, close = re.escape(thinking.open), re.escape(thinking.close)
    # Others take a last reply for the start of one, and put it after the opening that ends their prompt.
    return re.sub(rf"\A\s*(({opening}\s*)?{close}|{opening}(?!(?s:.*){close}))\s*", "", text)


def candidates(render: Render) -> Iterator[CallFormat]:
    """Yields the formats that could explain what `render` writes, simplest first. The caller tests them."""
    one = render([(TOOLS[0], _STRINGS)]) or ""
    two = render([(TOOLS[0], _STRINGS), (TOOLS[1], _STRINGS)]) or ""
    if not all(word in one for word in (TOOLS[0], *_STRINGS, *_STRINGS.values())):
        return
    as_json = re.compile(r"\s*".join(map(re.escape, re.findall(r'"\w+"|\S', json.dumps(_STRINGS)))))
    if as_json.search(one):
        head, tail = as_json.split(one, 1)
        yield _around("learned JSON", head, tail, as_json.split(two))
        return
    empty, numbers = render([(TOOLS[0], {})]) or "", render([(TOOLS[0], _NUMBERS)]) or ""
    strings_cut = re.split("keyone|valueone|keytwo|valuetwo", one)
    numbers_cut = re.split("keyone|7771|keytwo|7772", numbers)
    if len(strings_cut) != 5 or len(numbers_cut) != 5:
        return
    lead, before_value, between, _, tail = numbers_cut
    opening = lead.rpartition(TOOLS[0])[2]
    head = lead.removesuffix(opening)
    after_value = ""
    if raw := strings_cut[2] == between:
        if not (tag := _TAG.search(commonprefix([between, tail]))):
            return
        after_value = between[: tag.end()]
        if before_value.endswith(after_value):  # it is a quote, which the template puts around numbers too
            return
    quote = "" if raw else strings_cut[1].removeprefix(before_value)
    tail = tail.removeprefix(after_value)
    keyed = Keyed(
        open=opening,
        before_value=before_value,
        separator=between.removeprefix(after_value),
        empty=empty.removeprefix(head).removesuffix(tail),
        after_value=after_value,
        before_string=strings_cut[1] if raw else None,
    )
    body = f"{opening}keyone{strings_cut[1]}valueone{strings_cut[2]}keytwo{strings_cut[3]}valuetwo{quote}{after_value}"
    learned = _around("learned tags" if raw else "learned keys", head, tail, two.split(body))
    if raw:
        for cdata in (False, True):
            yield replace(learned, keyed=replace(keyed, cdata=cdata))
            yield replace(learned, keyed=replace(keyed, cdata=cdata, values="python"))
    elif quote in ("'", '"'):
        yield replace(learned, keyed=replace(keyed, values="python"))
    else:
        yield replace(learned, keyed=replace(keyed, values="quoted", quote=quote))


def _around(name: str, head: str, tail: str, around_two: list[str]) -> CallFormat:
    """Returns a format from the text before and after one call's arguments, and that around two calls' arguments."""
    head, tail = _with_placeholders(head), _with_placeholders(tail)
    close, following = tail, None
    if len(around_two) == 3:
        # Some templates end the list of calls only where there are several.
        between, tail = map(_with_placeholders, around_two[1:])
        close = _common_start(between, tail).rstrip()
        following = between.removeprefix(close)
    without_id = close.replace(f', "id": "{ID}"', "")  # models leave out an id that their template writes
    closes = tuple(dict.fromkeys([close, without_id]))
    return CallFormat(name, first=(head,), close=closes, next=following, end=tail.removeprefix(close))


def _common_start(a: str, b: str) -> str:
    """Returns the common start of two texts, without half a tag."""
    return re.sub(r"<[^<>]*\Z", "", commonprefix([a, b]))


def _with_placeholders(markup: str) -> str:
    """Returns `markup` with placeholders for the probe's names and ids, and for a lone number, which counts calls."""
    markup = re.sub(r"(?<![\w|.-])[0-9]+(?![\w|.])", INDEX, markup)
    return re.sub("|".join(IDS), ID, re.sub("|".join(TOOLS), NAME, markup))
