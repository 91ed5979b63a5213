"""The one grammar that covers a whole turn."""

from dataclasses import dataclass

from llguidance import LLMatcher, LLParserLimits

from grammars import lark
from grammars.formats import CallFormat
from grammars.schema import CompiledSchema
from grammars.vocabulary import Vocabulary


class GrammarError(ValueError):
    """llguidance cannot run the grammar."""


@dataclass(frozen=True)
class TurnShape:
    """What the model may write: up to `max_calls` calls of `tools`, or else text, or `answer` in place of text."""

    tools: tuple[tuple[str, CompiledSchema], ...] = ()
    required: bool = False
    max_calls: int = 1
    answer: CompiledSchema | None = None


class TurnGrammar:
    """A turn's grammar, proven to start under the limits that engines give llguidance."""

    def __init__(self, shape: TurnShape, call_format: CallFormat, vocabulary: Vocabulary) -> None:
        self.shape = shape
        self.format = call_format
        self.vocabulary = vocabulary
        self.lark = _write(shape, call_format, vocabulary)
        limits = LLParserLimits(verbose_errors=False)
        self._matcher = LLMatcher(vocabulary.tokenizer, self.lark, log_level=0, limits=limits)
        self._matcher.compute_bitmask()
        if self._matcher.is_error():
            raise GrammarError(self._matcher.get_error().partition("\n")[0])

    def matcher(self) -> LLMatcher:
        return self._matcher.deep_copy()


def _write(shape: TurnShape, call_format: CallFormat, vocabulary: Vocabulary) -> str:
    rules: dict[str, str] = {}
    options = []
    markup = lark.either(map(lark.literal, call_format.markers))
    text = f"~({lark.ANY_TEXT} {markup} {lark.ANY_TEXT})"
    if shape.tools:
        rules["call"] = call_format.lark({name: tool.root for name, tool in shape.tools}, vocabulary)
        more = f" ({vocabulary.lark(call_format.separator)} call){{0,{shape.max_calls - 1}}}"
        rules["calls"] = "call" + (more if shape.max_calls > 1 else "")
        for _, tool in shape.tools:
            rules.update(tool.rules)
    if shape.required:
        options.append("calls")
    elif shape.answer:
        rules.update(shape.answer.rules)
        options.append(shape.answer.root)
        if shape.tools:
            # With prose masked, a model that meant to answer often calls again, for ever. So it may
            # write prose; the caller discards that and asks for the answer alone.
            rules["PROSE"] = rf"/[^{{\[](?s:.*)/ & {text}"
            options += ["PROSE", "PROSE? calls"]
    else:
        rules["TEXT"] = f"/(?s:.+)/ & {text}"
        options.append("TEXT? calls?" if shape.tools else "TEXT?")
    # The end stays optional: llguidance then takes its own EOS as the end of input, which it can roll back.
    return lark.program(f"{lark.either(options)} {lark.tokens(vocabulary.ends)}?", rules)
