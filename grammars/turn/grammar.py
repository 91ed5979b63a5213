"""The one grammar that covers a whole turn."""

import re
from dataclasses import replace

from llguidance import LLMatcher, LLParserLimits

from grammars.formats import ANY_HOLE, NAME, marker_of
from grammars.formats.rendering import fill
from grammars.schema import CompiledSchema
from grammars.turn.draft_hints import schema_summary
from grammars.turn.spec import TurnSpec
from grammars.turn.syntax import ModelSyntax
from grammars.turn.write.base import answers_directly, call_limit, odd_names
from grammars.turn.write.replies import write_turn

_MAX_STOP_TOKENS = 32
"""The most stop tokens to give a job, since vLLM limits them. The lowest ids are the commonest tokens."""


class GrammarError(ValueError):
    """llguidance cannot run the grammar."""


class TurnGrammar:
    """A turn's grammar, proven to start under the limits that engines give llguidance."""

    def __init__(self, spec: TurnSpec, syntax: ModelSyntax) -> None:
        self.spec = spec
        self.syntax = syntax
        self.tools = dict(spec.tools)
        self.max_calls = call_limit(spec, syntax)
        self.direct_answer = answers_directly(spec, syntax)
        self.odd_names = odd_names(spec)
        self.stray_starts = self._stray_starts()
        self.lark = write_turn(spec, syntax)
        self.head, rest = self._forced_head()
        self.after_head = write_turn(spec, syntax, rest) if self.head else self.lark
        """The grammar of what follows the tokens `head`, which the prompt can hold in the model's place."""
        self.last_tokens = self._last_tokens()
        """A token that only ever ends the turn's one call. An engine that stops on it saves the step for EOS."""
        self.next_to_last = self._next_to_last()
        """The tokens after which, as a rule, only that last token can come. Stopping on them saves its step too."""
        self.schema_summary = schema_summary(spec, syntax)
        """The summary of the schemas that an engine drafts tokens from, as JSON."""
        self._matcher = self._started(self.lark)
        if spec.text or any(tool.reader_grammar for _, tool in spec.tools):
            # llguidance holds the GIL as it takes a token, and under a client's own grammar that can take seconds.
            tools = tuple((name, tool.reader_grammar or tool) for name, tool in spec.tools)
            cheap = replace(spec, tools=tools, text=spec.text and spec.text.reader_grammar)
            self._matcher = self._started(write_turn(cheap, syntax))

    def _started(self, lark: str) -> LLMatcher:
        limits = LLParserLimits(verbose_errors=False)
        matcher = LLMatcher(self.syntax.vocabulary.tokenizer, lark, log_level=0, limits=limits)
        matcher.compute_bitmask()
        if matcher.is_error():
            raise GrammarError(matcher.get_error().partition("\n")[0])
        return matcher

    def schema_of(self, tool: str | None) -> CompiledSchema | None:
        """Returns the schema of a tool that may be called, or for None that of the answer."""
        return self.spec.answer if tool is None else self.tools.get(tool)

    def matcher(self) -> LLMatcher:
        """Returns a new matcher at the start of the turn, for a reader."""
        return self._matcher.deep_copy()

    def _stray_starts(self) -> frozenset[bytes]:
        """Returns what starts a stray call: its marker, or where it has none its whole head with an offered name."""
        heads = self.syntax.format.strays
        starts = {marker_of(head) or fill(head, name, 0) for head in heads for name in self.tools}
        return frozenset(map(self.syntax.vocabulary.spell, starts))

    def _last_tokens(self) -> frozenset[int]:
        format_, pieces = self.syntax.format, self.syntax.vocabulary.pieces
        closing = pieces(format_.close[0] + format_.end)[-1:]
        single = self.tools and self.max_calls == 1 and self.spec.thinking not in ("open", "optional")
        elsewhere = pieces("".join([*format_.first, *format_.other_first, *format_.argument_markup]))
        return frozenset(p for p in closing if single and isinstance(p, int) and p not in elsewhere)

    def _next_to_last(self) -> frozenset[int]:
        format_, vocabulary = self.syntax.format, self.syntax.vocabulary
        text, rest = vocabulary.split_text(format_.close[0] + format_.end)
        # No JSON string holds a line end, so only nested objects can look like this end of a call.
        rare = self.spec.required and not format_.keyed and "\n" in text
        if rare and self.last_tokens and len(vocabulary.pieces(rest)) == 1:
            return frozenset(vocabulary.ending_in("}" + text)[:_MAX_STOP_TOKENS])
        return frozenset()

    def _forced_head(self) -> tuple[list[int], str]:
        """Returns the tokens that start every forced call, split as the model would, and the head's other markup."""
        format_, vocabulary = self.syntax.format, self.syntax.vocabulary
        if not self.spec.required or self.spec.thinking in ("open", "optional") or len(format_.first) > 1:
            return [], ""
        head = format_.first[0]
        if len(self.tools) == 1 and re.fullmatch(r"[\w.-]+", name := next(iter(self.tools)), re.ASCII):
            head = head.replace(NAME, name)
        fixed = ANY_HOLE.split(head)[0]
        text = self.syntax.trailing_text(fixed)
        # The text's end could join what follows in one token, so it is left to the model.
        tokens, undecided = vocabulary.tokenizer.tokenize_partial(text.encode())
        skipped = fixed.removesuffix(text) + text.encode().removesuffix(undecided).decode(errors="ignore")
        tokens = vocabulary.encode(fixed.removesuffix(text)) + tokens
        if vocabulary.decode(tokens) != vocabulary.spell(skipped):
            return [], ""
        return tokens, head.removeprefix(skipped)
