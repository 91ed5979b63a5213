"""A custom tool: one string argument, `input`, which a client's Lark or regex grammar constrains.

The client's grammar is parsed and written again under our own names, over the spelling of a string
in the model's notation. So it can reach nothing outside that string.
"""

import hashlib
import json
from dataclasses import dataclass, replace

from llguidance import LLMatcher, LLParserLimits

from grammars.custom.syntax import ParsedGrammar, parse
from grammars.custom.writer import CustomGrammarWriter
from grammars.schema import CompiledSchema, SchemaError, Unsatisfiable, Validator, compile_arguments, compile_schema
from grammars.schema.emit.rules import Rules
from grammars.schema.emit.scalars.terminals import byte_tokenizer
from grammars.schema.errors import Problem
from grammars.schema.notation import JSON, RAW_ALPHABET, Notation, Quoting

SCHEMA = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_MAX_DEFINITIONS = 500
_WHOLE_INPUT = LLParserLimits(initial_lexer_fuel=10**9, step_lexer_fuel=10**9, max_lexer_states=10**7)
"""The parser's limits for a check. The usual ones are for one step, and here one step takes all of the input."""


@dataclass(frozen=True)
class InputValidator(Validator):
    """A validator that also checks the `input` argument against the client's grammar."""

    grammar: str
    """The client's grammar over plain text."""

    def is_valid(self, text: str) -> bool:
        return super().is_valid(text) and mismatch(self.grammar, json.loads(text)["input"]) is None

    def is_quick(self, text: str) -> bool:
        return False

    def problems(self, text: str) -> list[Problem]:
        if problems := super().problems(text):
            return problems
        return [Problem(message)] if (message := mismatch(self.grammar, json.loads(text)["input"])) else []


def mismatch(grammar: str, text: str, whole: bool = True) -> str | None:
    """Returns where `text` leaves `grammar`, in words, or None if it matches.

    Without `whole`, the start of a match is enough. An ambiguous grammar takes cubic time.
    """
    data = text.encode()
    matcher = LLMatcher(byte_tokenizer(), grammar, log_level=0, limits=_WHOLE_INPUT)
    matched = matcher.try_consume_tokens(list(data))
    if matched == len(data) and (not whole or matcher.is_accepting()):
        return None
    return f"the input leaves its grammar after {data[:matched][-60:].decode(errors='ignore')!r}"


def compile_custom(syntax: str, definition: str, notation: Notation) -> CompiledSchema:
    """Compiles a custom tool's arguments. `syntax` is `lark` or `regex`, and `definition` is the client's grammar."""
    parsed, prefix = parse(syntax, definition), _prefix(syntax, definition)
    plain = _over_plain_text(parsed, prefix)
    strings = prefix, lambda rules, quoting: CustomGrammarWriter(parsed, rules, quoting).write()
    compiled = compile_arguments(SCHEMA, notation, strings)
    validator = InputValidator(compiled.validator.schema, plain.lark)
    return replace(compiled, validator=validator, reader_grammar=compile_arguments(SCHEMA, notation))


def compile_text(syntax: str, definition: str) -> CompiledSchema:
    """Compiles the client's grammar over plain text, for an answer that must match it."""
    compiled = _over_plain_text(parse(syntax, definition), _prefix(syntax, definition))
    return replace(compiled, reader_grammar=replace(compiled, root="ANY_ANSWER?", rules={"ANY_ANSWER": "/(?s:.+)/"}))


def _over_plain_text(parsed: ParsedGrammar, prefix: str) -> CompiledSchema:
    if len(parsed.definitions) > _MAX_DEFINITIONS:
        raise SchemaError(f"the grammar has more than {_MAX_DEFINITIONS} definitions")
    rules = Rules(prefix, JSON, str, set())
    root = CustomGrammarWriter(parsed, rules, Quoting(RAW_ALPHABET)).write()
    compiled = replace(compile_schema({"type": "string"}), root=root, rules=rules.written)
    matcher = LLMatcher(byte_tokenizer(), compiled.lark, log_level=0)
    matcher.compute_bitmask()
    if problem := matcher.get_error().partition("\n")[0]:
        raise Unsatisfiable("no text matches the grammar") if "NoExtension" in problem else SchemaError(problem[:200])
    return compiled


def _prefix(syntax: str, definition: str) -> str:
    return "c" + hashlib.sha256(f"{syntax}:{definition}".encode(errors="replace")).hexdigest()[:16]
