"""Everything about one model that grammars and readers depend on."""

from dataclasses import dataclass
from functools import cached_property

from grammars.formats import CallFormat, Keyed, Thinking, marker_of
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


@dataclass(frozen=True, eq=False)
class ModelSyntax:
    """The tokens, call format and thinking markup of one model, with what follows from them."""

    vocabulary: Vocabulary
    format: CallFormat
    thinking: Thinking

    @cached_property
    def notation(self) -> Notation:
        """The notation in which `compile_arguments` spells arguments. Its listing includes a call's closing markup."""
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
        """The schema for a call of a tool that was not offered."""
        return compile_arguments({"type": "object"}, self.notation, mode="lenient")

    @cached_property
    def markers(self) -> frozenset[str]:
        """The markers that text may hold only as code."""
        thinks = self.thinking.expected and not self.format.has_message_headers
        return self.format.markers | ({self.thinking.open, self.thinking.close} if thinks else set())

    @cached_property
    def call_tokens(self) -> frozenset[int]:
        """The control tokens of calls."""
        return self._controls(*self.format.markup, *self.format.argument_markup)

    @cached_property
    def quotable(self) -> frozenset[int]:
        """The control tokens that code may hold. One that ends a message does so there too."""
        thinking = self._controls(self.thinking.open, self.thinking.close)
        return (self.call_tokens | thinking) - set(self.vocabulary.pieces(self.text_end)[:1])

    @cached_property
    def text_end(self) -> str:
        """The marker that ends a text, if the format has one."""
        format_ = self.format
        return format_.text_close or (format_.between if marker_of(format_.between) else "")

    def is_markup(self, wrapper: str) -> bool:
        """Returns whether text cannot hold `wrapper`, so that it needs a place of its own in the grammar."""
        return bool(self.vocabulary.split_text(wrapper)[1]) or wrapper in self.markers

    def trailing_text(self, markup: str) -> str:
        """Returns the plain text after the last control token of `markup`."""
        last = self.vocabulary.pieces(markup)[-1:]
        return last[0] if last and isinstance(last[0], str) else ""

    def _controls(self, *markups: str) -> frozenset[int]:
        pieces = (piece for markup in markups for piece in self.vocabulary.pieces(markup))
        return frozenset(piece for piece in pieces if isinstance(piece, int)) - self.vocabulary.ends

    def _tags(self, keyed: Keyed) -> Tags | None:
        """Returns the plain-text tags around values. Markup with a control token has none: no text runs over it."""
        vocabulary, close = self.vocabulary, self.format.close[0]
        parts = (keyed.separator, keyed.before_value, keyed.before_string or "", keyed.after_value)
        if not all(part.strip() and not vocabulary.split_text(part)[1] for part in parts) or not close.strip():
            return None
        text, rest = vocabulary.split_text(close)
        return Tags(*parts, text, vocabulary.lark(rest))

    def _raw(self, opening: str, closing: str) -> Quoting:
        text, rest = self.vocabulary.split_text(closing)
        return Quoting(RAW_ALPHABET, self.vocabulary.lark(opening), text, self.vocabulary.lark(rest))
