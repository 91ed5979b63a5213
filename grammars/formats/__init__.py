"""How a model writes its turns. One description gives both the grammar and the reader.

All fields hold markup as a chat template writes it. `$name` stands for the tool's name and `$id` for a call id.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

NAME, ID = "$name", "$id"
ID_PATTERN = "[A-Za-z0-9]{9}"
MARKER = re.compile(r"<[^<>]*>?|\[/?[A-Z_]{3,}\]")


@dataclass(frozen=True)
class Keyed:
    """Arguments one by one: `open`, key, `before_value`, value, `after_value`, `separator`, the next key, and so on.

    With `before_string`, a string argument is raw text that `after_value` ends. Other values are
    JSON, Python literals, or JSON with bare keys and with raw strings between two `quote` markers.
    """

    open: str
    before_value: str
    separator: str
    empty: str
    """Stands in place of all the above where there are no arguments."""
    after_value: str = ""
    before_string: str | None = None
    values: Literal["json", "python", "quoted"] = "json"
    quote: str = ""


@dataclass(frozen=True)
class CallFormat:
    """A turn's calls are `first` arguments `close`, then for each further one `next` arguments `close`, then `end`.

    `first` and `close` list their spellings, the template's own first. Without `next` a turn has one call.
    """

    name: str
    first: tuple[str, ...]
    close: tuple[str, ...]
    next: str | None = None
    end: str = ""
    keyed: Keyed | None = None
    """None where the arguments are one JSON object."""
    text_open: str = ""
    text_close: str = ""
    """These frame a text reply, in formats where every message has a header."""

    @property
    def framed(self) -> bool:
        return bool(self.text_open.strip())

    @cached_property
    def trigger(self) -> str:
        """What tells a call from text. In a framed format the header does."""
        head = self.first[0].lstrip().partition(NAME)[0]
        return "" if self.framed else found[0] if (found := MARKER.match(head)) else head

    @property
    def after_trigger(self) -> list[str]:
        return [head if self.framed else head.lstrip().removeprefix(self.trigger) for head in self.first]

    @property
    def follows_text(self) -> bool:
        """Without a marker, a call is recognised only at the start of a turn."""
        return bool(MARKER.match(self.trigger))

    @cached_property
    def markup(self) -> list[str]:
        return [*self.first, *self.close, self.next or "", self.end, self.text_open, self.text_close]

    @cached_property
    def argument_markup(self) -> list[str]:
        return list(filter(None, vars(self.keyed).values())) if self.keyed else []

    @cached_property
    def markers(self) -> frozenset[str]:
        """Call markup, which text may not contain."""
        parts = (part for markup in self.markup for part in markup.replace(ID, NAME).split(NAME))
        return frozenset(marker for part in parts for marker in MARKER.findall(part) if len(marker) > 3)


@dataclass(frozen=True)
class Thinking:
    open: str = "<think>"
    close: str = "</think>"
    expected: bool = True
    """False where the template knows no thinking: a block is then recognised only at the start of free text."""
