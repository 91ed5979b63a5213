"""Everything about one model that grammars and readers depend on."""

from dataclasses import dataclass
from functools import cached_property

from grammars.formats import CallFormat, Keyed, Thinking
from grammars.schema import CompiledSchema, compile_arguments
from grammars.schema.notation import (
    BARE,
    JSON,
    JSON_QUOTES,
    PYTHON_QUOTES,
    RAW_ALPHABET,
    Listing,
    Notation,
    Quoting,
    Tags,
)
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
            tags=self._tags(keyed),
        )
        if keyed.values == "quoted":
            return Notation((self._raw(keyed.quote, keyed.quote),), (BARE,), python_words=True, listing=listing)
        quotes = PYTHON_QUOTES if keyed.values == "python" else (JSON_QUOTES,)
        return Notation(quotes, quotes, python_words=True, listing=listing)

    @cached_property
    def any_arguments(self) -> CompiledSchema:
        """For a call of a tool that was not offered."""
        return compile_arguments({"type": "object"}, self.notation, mode="lenient")

    def _tags(self, keyed: Keyed) -> Tags | None:
        """Markup that holds a control token needs none of this: no raw text can run over it."""
        vocabulary, close = self.vocabulary, self.format.close[0]
        parts = (keyed.separator, keyed.before_value, keyed.before_string or "", keyed.after_value)
        if not all(part.strip() and not vocabulary.split_text(part)[1] for part in parts) or not close.strip():
            return None
        text, rest = vocabulary.split_text(close)
        return Tags(*parts, text, vocabulary.lark(rest))

    def _raw(self, opening: str, closing: str) -> Quoting:
        text, rest = self.vocabulary.split_text(closing)
        return Quoting(RAW_ALPHABET, self.vocabulary.lark(opening), text, self.vocabulary.lark(rest))
