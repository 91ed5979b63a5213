"""Seeded fuzzing of the compiler and the reader."""

import json
import re
from random import Random

import numpy
import pytest

from grammars import SchemaError, Unsatisfiable, compile_arguments
from grammars.custom import compile_custom
from grammars.formats.known import FORMATS
from grammars.turn.grammar import TurnGrammar
from grammars.turn.pieces import Prose, RawJson
from grammars.turn.read.turn import Reader
from grammars.turn.spec import TurnSpec
from grammars.turn.spelling import respell
from tests.support import generate
from tests.support.custom import PATCH, SUMS
from tests.support.fuzzing import EFFORT, mutate
from tests.support.matching import start
from tests.support.templates import prompter, speaking


@EFFORT
def test_damaged_schemas_and_grammars_compile_or_are_refused(effort):
    random, refused = Random(0), 0
    notation = prompter("qwen3").syntax.notation
    for number in range(450 * effort):
        source = random.choice([PATCH, SUMS] if number % 3 == 1 else generate.PATTERNS)
        at = random.randrange(len(source))
        source = (
            source[:at]
            + random.choice([*'()[]{}|*+?\\^$-/"~:\n', "{2,}", "(?", ""])
            + source[at + random.randrange(2) :]
        )
        try:
            if number % 3 == 1:
                compiled = compile_custom("lark", source, notation)
            else:
                compiled = compile_arguments(
                    {"propertyNames": {"pattern": source}} if number % 3 else mutate(generate.schema(random), random)
                )
        except SchemaError:
            refused += 1
        else:
            start(compiled.lark)
            assert compiled.validator.is_valid("[]") is False
    assert 0 < refused < 400 * effort


@EFFORT
@pytest.mark.parametrize("tokens", [False, True], ids=["markers as text", "markers as tokens"])
@pytest.mark.parametrize("name", FORMATS)
def test_the_reader_reads_whatever_the_grammar_allows(name, tokens, effort):
    syntax, random, read = speaking(name, tokens).syntax, Random(name), 0
    vocabulary = syntax.vocabulary
    spelled = [vocabulary.decode([id_]) for id_ in range(vocabulary.tokenizer.vocab_size)]
    format_ = syntax.format
    fragments = [*format_.argument_markup, *format_.close, *format_.triggers, *format_.strays, format_.between]
    markups = list(map(vocabulary.encode, filter(None, [*fragments, "</think>", "```", "~~~", "``"])))
    for _ in range(18 * effort):
        mode = random.choice(["exact", "lenient", "lenient"])
        schema = {"properties": {"a": generate.schema(random, 2), "b": {"type": "string"}}, "required": ["a"]}
        try:
            compiled = compile_arguments(schema, syntax.notation, mode=mode)
        except Unsatisfiable:
            continue
        # Given a choice of names, a random walk nearly always writes another.
        tools = (("f", compiled), ("f2", compiled))[: random.choice([1, 1, 1, 2])]
        spec = TurnSpec(tools, random.random() < 0.6, 2, None, random.choice([None, "optional"]))
        grammar = TurnGrammar(spec, syntax)
        reader, matcher, pieces, cut = Reader(grammar), grammar.matcher(), [], True
        for _ in range(400):
            allowed = numpy.flatnonzero(numpy.frombuffer(matcher.compute_logit_bias(), numpy.uint8)).tolist()
            assert not matcher.is_error(), (schema, vocabulary.decode(reader.tokens))
            liked = random.choice([b"\xff", b"\"'}])", b"<\n/>", b"ab1,", b"`\n "])
            ids = [random.choice([id_ for id_ in allowed if spelled[id_][:1] in liked] or allowed)]
            if random.random() < 0.2 and matcher.validate_tokens(markup := random.choice(markups)) == len(markup):
                ids = markup
            if ids[0] in vocabulary.ends:
                cut = False
                break
            matcher.consume_tokens(ids)
            pieces += reader.feed(ids)
        pieces += reader.finish(cut)
        text = "".join(piece.text for piece in pieces if isinstance(piece, Prose))
        assert not any(marker in re.split("`|~~~", text)[0] for marker in format_.markers)
        for call in (piece for piece in pieces if isinstance(piece, RawJson)):
            read += 1
            assert isinstance(json.loads(respell(call.json, compiled.outline)[0]), dict)
            if mode == "exact" and call.tool in grammar.tools:
                valid = any(map(compiled.validator.is_valid, (call.json, *call.alternatives)))
                assert valid or compiled.deferred or "twice" in compiled.validator.explain(call.json), (schema, call)
    assert read
