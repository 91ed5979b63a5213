"""Gives a system message that follows a tool's result a user's turn which the template does not know of.

Some templates take no later system message, and rewrite the history at each new user's message: Qwen's drop the
reasoning so far, and Mistral's move the tools. So the template only gets a mark at the end of the result, and the turn
is put in afterwards.
"""

import re
import secrets
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from gateway.prompt.images import MARK
from gateway.prompt.template import Entry, TemplateRefusal

_PLACE = f"turn{secrets.token_hex(8)}"
_LAST_MARKER = re.compile(r"[<\[][^<\[]*\Z")


class TurnMarkup(NamedTuple):
    """The marker that ends a tool's result, and the markup around a user's message after it."""

    result_end: str
    open: str
    close: str


def learn(after_result: str, turn: str, text: str) -> TurnMarkup | None:
    """Returns the markup, given all that follows a last result's text, and a user's turn that holds `text`."""
    before, found, close = turn.partition(text)
    end = _LAST_MARKER.search(after_result)
    return TurnMarkup(end[0], before, close) if end and found else None


def hide(chat: Sequence[Entry]) -> tuple[list[Entry], list[str]]:
    """Returns `chat` with marks in place of such system messages, and their texts. One before a user's turn stays."""
    runs = [(role, list(run)) for role, run in groupby(chat, lambda entry: entry["role"])]
    kept: list[Entry] = []
    texts = []
    for (role, run), (following, _) in zip(runs, [*runs[1:], ("assistant", [])], strict=False):
        text = "\n\n".join(entry["content"] for entry in run) if role == "system" else ""
        if text and kept and kept[-1]["role"] == "tool" and following == "assistant" and not MARK.search(text):
            kept[-1] = kept[-1] | {"content": kept[-1]["content"] + _PLACE}
            texts.append(text)
        else:
            kept += run
    return kept, texts


def reveal(rendered: str, texts: Sequence[str], markup: TurnMarkup) -> str:
    """Returns the template's text with a turn for each of `texts`, after the result that has its mark."""
    start, *parts = rendered.split(_PLACE)
    if len(parts) != len(texts) or not all(markup.result_end in part for part in parts):
        raise TemplateRefusal("it does not show each result once")
    turns = (markup.result_end + markup.open + text + markup.close for text in texts)
    return start + "".join(part.replace(markup.result_end, turn, 1) for part, turn in zip(parts, turns, strict=True))
