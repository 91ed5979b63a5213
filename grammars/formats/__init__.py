"""How a model writes its turns. One description gives the grammar, the reader and the drafter.

All fields hold markup as a chat template writes it. `$name` stands for the tool's name, `$id` for a call id and
`$index` for a counter.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

NAME, ID, INDEX, GAP = "$name", "$id", "$index", "$gap"
HOLES = {ID: "[A-Za-z0-9_-]{1,40}", INDEX: "[0-9]{1,4}", GAP: r"[ \t\r\n]{0,24}"}
"""What may stand for each placeholder, as a regular expression that Python and llguidance read alike."""
ANY_HOLE = re.compile(f"({'|'.join(map(re.escape, (NAME, *HOLES)))})")
MARKER = re.compile(r"<[^<>]*>?|\[/?[A-Z_]{3,}\]")


@dataclass(frozen=True)
class Keyed:
    """The markup of arguments that are written one by one, and not as one JSON object.

    The order is `open`, key, `before_value`, value, `after_value`, `separator`, the next key, and so on.
    With `before_string`, a string argument is raw text that `after_value` ends. Other values are
    JSON, Python literals, or JSON with bare keys and with raw strings between two `quote` markers.
    """

    open: str
    before_value: str
    separator: str
    empty: str
    """What stands in place of all the above where there are no arguments."""
    after_value: str = ""
    before_string: str | None = None
    values: Literal["json", "python", "quoted"] = "json"
    quote: str = ""
    cdata: bool = False
    """Whether raw text may stand in XML's CDATA brackets, which are no part of it."""


@dataclass(frozen=True)
class CallFormat:
    """The markup in which one model family writes tool calls.

    A turn's calls are `first` arguments `close`, then for each further one `next` arguments `close`, then `end`.
    `first` and `close` list their spellings, the template's own first. Without `next` a turn has one call.
    Inside a call the mask leads a model back to this form. But where the turn could also be text, or end, a mask
    would lose the call. So the fields from `other_first` on hold what models write there in its place.
    """

    name: str
    first: tuple[str, ...]
    """The spellings of the first call's head: all the markup that stands before its arguments."""
    close: tuple[str, ...]
    next: str | None = None
    end: str = ""
    keyed: Keyed | None = None
    """The markup of the arguments, or None where they are one JSON object."""
    text_open: str = ""
    text_close: str = ""
    """What closes a text reply, which `text_open` opens. A format with a `text_open` gives every message a header."""
    between: str = ""
    """In such a format, what leads from a text to the turn's next message."""
    aside: str = ""
    """The header of a text that comes before a call, if it is not `text_open`."""
    other_first: tuple[str, ...] = ()
    """Heads that models write in place of `first`, though their template does not."""
    other_next: tuple[str, ...] = ()
    """Heads that models write in place of `next`."""
    strays: tuple[str, ...] = ()
    """Heads after which the grammar cannot follow a call. The model writes on freely, and its calls are read after."""
    wrappers: tuple[tuple[str, str], ...] = ()
    """Markup that may stand around a whole reply, the outermost first. It is no part of the reply."""

    @property
    def has_message_headers(self) -> bool:
        return bool(self.text_open.strip())

    @cached_property
    def trigger(self) -> str:
        """The text that tells a call from prose. It is empty where a message's header does that."""
        head = self.first[0].lstrip()
        return "" if self.has_message_headers else marker_of(head) or head.partition(NAME)[0]

    @cached_property
    def triggers(self) -> dict[str, list[str]]:
        """Each marker that starts a call after any text, and the spellings of the head's rest."""
        found: dict[str, list[str]] = {}
        for head in () if self.has_message_headers else map(str.lstrip, self.first + self.other_first):
            if marker := marker_of(head):
                found.setdefault(marker, []).append(head.removeprefix(marker))
        return found

    @cached_property
    def unmarked(self) -> list[str]:
        """The heads that have no marker, and so start a call only at the start of a reply."""
        heads = () if self.has_message_headers else map(str.lstrip, self.first + self.other_first)
        return [head for head in heads if not marker_of(head)]

    @property
    def follows_text(self) -> bool:
        """Whether a call may start after text, as it can where its head opens with a marker."""
        return self.trigger in self.triggers

    @cached_property
    def next_heads(self) -> list[str]:
        """The heads of a call that follows another, with any spacing before them."""
        heads = (self.next, *self.other_next) if self.next else ()
        return list(dict.fromkeys(map(spaced, heads)))

    @cached_property
    def markup(self) -> list[str]:
        """All the format's markup outside the arguments."""
        heads = [*self.first, *self.other_first, self.next or ""]
        return [*heads, *self.close, self.end, self.text_open, self.text_close, self.between, self.aside]

    @cached_property
    def argument_markup(self) -> list[str]:
        """The markup around keyed arguments."""
        keyed = self.keyed
        if keyed is None:
            return []
        parts = keyed.open, keyed.before_value, keyed.separator, keyed.empty, keyed.after_value, keyed.quote
        return list(filter(None, (*parts, keyed.before_string)))

    @cached_property
    def markers(self) -> frozenset[str]:
        """The markers in the calls' markup, which text may contain only as code."""
        return markers_in(self.markup)


def marker_of(head: str) -> str:
    """Returns the marker, such as `<tool_call>`, with which `head` starts. It is empty if there is none."""
    found = MARKER.match(ANY_HOLE.split(head)[0])
    return found[0] if found else ""


def markers_in(markups: Iterable[str]) -> frozenset[str]:
    """Returns the markers in `markups`, but for those of three characters or fewer."""
    parts = (part for markup in markups for part in ANY_HOLE.split(markup))
    return frozenset(marker for part in parts for marker in MARKER.findall(part) if len(marker) > 3)


def spaced(markup: str) -> str:
    """Returns `markup` with any spacing allowed at its start, and after a comma or semicolon there."""
    return re.sub(r"\A\s*(?:([,;])\s*)?", lambda found: f"{GAP}{found[1]}{GAP}" if found[1] else GAP, markup)


@dataclass(frozen=True)
class Thinking:
    """The markers around a model's reasoning."""

    open: str = "<think>"
    close: str = "</think>"
    expected: bool = True
    """Whether the template knows thinking. If not, a block is recognised only at the start of free text."""
