"""Everything about one model that grammars and readers depend on."""

from dataclasses import dataclass
from functools import cached_property

from grammars.formats import CallFormat, Thinking
from grammars.schema.notation import BARE, JSON, JSON_QUOTES, PYTHON_QUOTES, RAW_ALPHABET, Listing, Notation, Quoting
from grammars.vocabulary import Vocabulary


@dataclass(frozen=True)
class Language:
    vocabulary: Vocabulary
    format: CallFormat
    thinking: Thinking

    @cached_property
    def notation(self) -> Notation:
        """How `compile_arguments` must spell this model's arguments. A listing includes the call's closing markup."""
        keyed, lark = self.format.keyed, self.vocabulary.lark
        if keyed is None:
            return JSON
        close = self.format.close[0]
        listing = Listing(
            open=lark(keyed.open),
            comma=lark(keyed.separator),
            close=lark(close),
            empty=lark(keyed.empty + close),
            before_value=lark(keyed.before_value),
            after_value=lark(keyed.after_value),
            before_raw=lark(keyed.before_string or ""),
            raw=None if keyed.before_string is None else self._raw("", keyed.after_value),
        )
        if keyed.values == "quoted":
            return Notation((self._raw(keyed.quote, keyed.quote),), (BARE,), python_words=True, listing=listing)
        quotes = PYTHON_QUOTES if keyed.values == "python" else (JSON_QUOTES,)
        return Notation(quotes, quotes, python_words=True, listing=listing)

    def _raw(self, opening: str, closing: str) -> Quoting:
        text, rest = self.vocabulary.split_text(closing)
        return Quoting(RAW_ALPHABET, self.vocabulary.lark(opening), text, self.vocabulary.lark(rest))
