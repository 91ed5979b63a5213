"""The ways in which models of any family depart from their format, worked out from that format's own markup.

For example, a format whose calls stand in a list,

    <calls><call>a</call><call>b</call></calls>

also takes `<call>a</call>` with no list around it, and `<calls><call>a</call></calls><calls><call>b</call></calls>`.
"""

import re
from dataclasses import replace

from grammars.formats import GAP, NAME, CallFormat, marker_of


def with_departures(format_: CallFormat) -> CallFormat:
    """Returns `format_` with the other heads and the strays that follow from its markup."""
    if format_.has_message_headers:
        return _with_messages(format_)
    return _with_unwrapped(_with_lists(_with_titles(format_)))


def _with_messages(format_: CallFormat) -> CallFormat:
    """Sets `between`: what leads from one call's message to the next also leads from a text to a call."""
    first = format_.first[0]
    if format_.between or not (format_.next and format_.next.endswith(first)):
        return format_
    between = format_.next.removesuffix(first)
    return replace(format_, between=between, strays=() if marker_of(between) else (between + first,))


def _with_titles(format_: CallFormat) -> CallFormat:
    """Adds a head that opens with a title, such as `Action:`, as a stray. It is no marker, but may follow text."""
    head = format_.first[0].lstrip()
    return replace(format_, strays=(head,)) if head[0].isalpha() else format_


def _with_lists(format_: CallFormat) -> CallFormat:
    """Adds a call with no list around it, and a new list for each call."""
    first, item = format_.first[0].lstrip(), (format_.next or "").lstrip()
    if not item or item == first:
        return format_
    new_list = f"{format_.end.strip()}{GAP}{first}" if format_.end.strip() else first
    bare = (item,) if marker_of(item) and first.endswith(item) else ()
    return replace(format_, other_first=format_.other_first + bare, other_next=(*format_.other_next, new_list))


def _with_unwrapped(format_: CallFormat) -> CallFormat:
    """Adds a call without its wrapper as a stray, since the wrapper's closing tag is what ends raw text."""
    first = format_.first[0].lstrip()
    inner = first.removeprefix(marker_of(first)).lstrip()
    if format_.keyed and marker_of(inner) and inner not in format_.other_first:
        return replace(format_, strays=(inner,))
    return format_


def in_own_markup(format_: CallFormat, text: str) -> str:
    """Returns `text`, whose calls may be strays, rewritten in the format's own markup."""
    text = text.lstrip()
    if not format_.strays:
        return text
    first, stray = (head.partition(NAME)[0].lstrip() for head in (format_.first[0], format_.strays[0]))
    if text.startswith(stray):
        text = first + text.removeprefix(stray)
    close = format_.close[0]
    if not (format_.keyed and format_.next and (inner := marker_of(close.lstrip()))):
        return text.rstrip()
    outer, wrapper = close.partition(inner)[2].strip(), first.removesuffix(stray).strip()
    closing = rf"{re.escape(inner)}(?:\s*{re.escape(outer)})?\s*"
    joint = close.lstrip() + format_.next.partition(NAME)[0]
    text = re.sub(rf"{closing}(?:{re.escape(wrapper)}\s*)?{re.escape(stray)}", lambda _: joint, text)
    return re.sub(rf"{closing}\Z", lambda _: close.lstrip(), text)
