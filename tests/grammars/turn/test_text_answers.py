import pytest
from llguidance import LLMatcher

from grammars.custom import compile_text
from grammars.turn.grammar import TurnGrammar
from grammars.turn.pieces import Prose
from grammars.turn.read.turn import Reader
from grammars.turn.spec import TurnSpec
from tests.support.templates import prompter


@pytest.mark.parametrize(
    ("template", "thinking", "before"),
    [
        ("qwen3", None, ""),
        ("qwen3", "closed", ""),
        ("qwen3", "optional", ""),
        ("qwen3", "optional", "<think>Hmm.</think>"),
        ("qwen3", "open", "Hmm.</think>"),
        ("gptoss", None, "<|channel|>final<|message|>"),
    ],
)
def test_a_text_answer_keeps_its_own_spaces_and_gets_no_others(template, thinking, before):
    syntax = prompter(template).syntax
    grammar = TurnGrammar(TurnSpec(thinking=thinking, text=compile_text("regex", r" ?\d+\n")), syntax)

    def read(text):
        reader = Reader(grammar)
        pieces = reader.feed(syntax.vocabulary.encode(before + text)) + reader.finish(cut=False)
        return "".join(piece.text for piece in pieces if isinstance(piece, Prose))

    assert read(" 12\n") == " 12\n"
    for text, is_allowed in ((" 12\n", True), ("\n12\n", False)):
        mask = LLMatcher(syntax.vocabulary.tokenizer, grammar.lark, log_level=0)
        tokens = syntax.vocabulary.encode(before + text)
        assert (mask.try_consume_tokens(tokens) == len(tokens)) == is_allowed
