"""How values are spelled. JSON is one notation; some models write their arguments in others."""

import json
import re
from dataclasses import dataclass
from functools import cached_property

from grammars import lark


@dataclass(frozen=True)
class Alphabet:
    """How the characters of a string are spelled. Fields hold regexes, or escapes as they are written."""

    plain: str
    """The class of characters that stand for themselves."""
    escapes: tuple[tuple[str, str], ...] = ()
    others: str = ""
    """Further escapes, allowed only where no pattern or constant has to see through them."""
    free: str = r"[\s\S]"
    """A regex for one character as a model may misspell it, such as a bare line end or a stray backslash."""

    @cached_property
    def char(self) -> str:
        """The terminal for one character, plain or in one of `escapes`."""
        letters = "".join(escape[1] for _, escape in self.escapes if len(escape) == 2).replace("\\", "\\\\")
        codes = "|".join(escape[4:] for _, escape in self.escapes if len(escape) > 2)
        return rf"/{self.plain}|\\[{letters}]|\\u00({codes})/" if self.escapes else f"/{self.plain}/"

    @property
    def loose_char(self) -> str:
        """The terminal for one character, which also takes the escapes in `others`."""
        return f"{self.char[:-1]}|{self.others}/" if self.others else self.char

    def spell(self, text: str) -> str:
        """Returns an expression for `text` in every spelling that `char` allows."""
        escapes = dict(self.escapes)
        pieces = re.split(f"([{re.escape(''.join(escapes))}])", text) if escapes else [text]
        spelled = []
        for piece in filter(None, pieces):
            if piece not in escapes:
                spelled.append(lark.literal(piece))
            else:
                options = [piece, escapes[piece]] if re.fullmatch(self.plain, piece) else [escapes[piece]]
                spelled.append(lark.either(map(lark.literal, options)))
        return " ".join(spelled) or '""'


_UNFORCED = (("<", r"\u003c"), ("[", r"\u005b"))
"""Second spellings of the characters that start a control token, so that the grammar never forces them.

llguidance tokenizes forced text itself. If that spells `<tool_call>`, it demands the token and then rejects it.
"""
_CONTROLS = tuple((char, json.dumps(char)[1:-1]) for char in [*map(chr, range(32)), "\\"])
_UNICODE = r"\\u(?i:[0-9a-ce-f][0-9a-f]{3}|d[0-7][0-9a-f]{2})|\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})"
_PYTHON = rf"""{_UNICODE}|\\["']|\\x[0-9a-f]{{2}}|\\U000[0-9a-f]{{5}}"""


def _free(quote: str) -> str:
    return rf"[^{quote}\\]|\\[^u]|{_UNICODE}|\\u[0-9a-fA-F]{{0,3}}[^0-9a-fA-F{quote}\\]"


JSON_ALPHABET = Alphabet(r'[^"\\\x00-\x1F]', (*_CONTROLS, ('"', r"\""), *_UNFORCED), rf"{_UNICODE}|\\\x2F", _free('"'))
RAW_ALPHABET = Alphabet(r"[\s\S]")


@dataclass(frozen=True)
class Quoting:
    """One way to write a string. It closes with the text `text_close`, then `close`. `open` and `close` are Lark."""

    alphabet: Alphabet
    open: str = ""
    text_close: str = ""
    close: str = ""
    within: str = ""
    """A terminal that the content must match too, unless it is a constant."""


JSON_QUOTES = Quoting(JSON_ALPHABET, r'"\""', text_close='"')
PYTHON_QUOTES = tuple(
    Quoting(
        Alphabet(rf"[^{q}\\]", (*_CONTROLS, (q, f"\\{q}"), *_UNFORCED), _PYTHON, _free(q)),
        lark.literal(q),
        text_close=q,
    )
    for q in "'\""
)
BARE_KEY = r"""[^\s<>{}\[\](),:="'][^\n<>{}\[\](),:="']*"""
BARE = Quoting(RAW_ALPHABET, within=f"/{BARE_KEY}/")


@dataclass(frozen=True)
class Tags:
    """A listing's markup, where each argument has a tag of plain text. Only `close_control` is Lark."""

    separator: str
    before_value: str
    before_string: str
    closer: str
    close: str
    """The text that closes a call, up to its first control token."""
    close_control: str
    """The rest of what closes a call, from that control token on."""

    @property
    def first_closing_tag(self) -> str:
        """The first tag of `close`, after which a model may end its turn."""
        tag, found, _ = self.close.strip().partition(">")
        return tag + found


@dataclass(frozen=True)
class Listing:
    """The markup of arguments that are written one by one, without JSON's braces. The texts are Lark."""

    open: str
    comma: str
    close: str
    empty: str
    before_value: str
    after_value: str
    before_raw: str = ""
    raw: Quoting | None = None
    """How a string argument is written, if not as nested strings are."""
    tags: Tags | None = None


@dataclass(frozen=True, eq=False)
class Notation:
    """How a model spells strings, keys, keywords and a tool's arguments.

    A model has one, and it is part of each schema's cache key, so it compares by identity.
    """

    strings: tuple[Quoting, ...] = (JSON_QUOTES,)
    keys: tuple[Quoting, ...] = (JSON_QUOTES,)
    python_words: bool = False
    listing: Listing | None = None


JSON = Notation()
PYTHON_WORDS = {"true": "True", "false": "False", "null": "None"}
