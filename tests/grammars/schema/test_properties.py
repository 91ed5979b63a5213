"""The compiler against an independent validator, on generated schemas."""

import json
from random import Random

import jsonschema_rs
import pytest

from grammars import Unsatisfiable, compile_arguments, compile_schema
from grammars.schema.emit.scalars import string_formats
from grammars.turn.spelling import respell
from tests.support import generate
from tests.support.matching import accepts, spell, start, walk


def check(seed):
    random = Random(seed)
    schema = generate.schema(random)
    judge = jsonschema_rs.Draft202012Validator(schema, validate_formats=True)
    values = [generate.value(random) for _ in range(60)]
    valid = [value for value in values if judge.is_valid(value)]
    try:
        compiled = compile_schema(schema)
    except Unsatisfiable:
        assert not valid, schema
        return
    matcher = start(compiled.lark)
    for value in values:
        assert compiled.validator.is_valid(spell(value)) == judge.is_valid(value), (schema, value)
        # An exponent is not among the spellings of a multiple or of a number outside an enum.
        if judge.is_valid(value) and "1e-07" not in spell(value):
            assert accepts(matcher, spell(value)), ("too narrow", schema, value)
        elif not compiled.deferred and not judge.is_valid(value):
            assert not accepts(matcher, spell(value)), ("too wide", schema, value)
    lenient = compile_schema(schema, "lenient")
    for value in valid:
        assert accepts(start(lenient.lark), spell(value)), ("lenient is too narrow", schema, value)
        text, problem = respell(spell(value), lenient.outline)
        assert (json.loads(text), problem) == (value, None), schema
    walk(start(lenient.lark), random)
    for text in filter(None, [walk(matcher, random) for _ in range(4)]):
        assert judge.is_valid(json.loads(text)) or compiled.deferred, (schema, text)
    if schema != {} and any(isinstance(value, dict) for value in valid):
        arguments = compile_arguments(schema)
        for text in filter(None, [walk(start(arguments.lark), random) for _ in range(2)]):
            assert isinstance(json.loads(text), dict)
            assert judge.is_valid(json.loads(text)) or arguments.deferred, (schema, text)


@pytest.mark.parametrize("block", range(8))
def test_grammar_agrees_with_the_validator(block):
    for seed in range(block * 50, block * 50 + 50):
        check(seed)


@pytest.mark.slow
def test_grammar_agrees_with_the_validator_at_length():
    for seed in range(400, 10_000):
        check(seed)


@pytest.mark.parametrize("name", string_formats.EXACT)
def test_exact_formats_give_only_valid_strings(name):
    compiled, random = compile_schema({"type": "string", "format": name}), Random(0)
    matcher = start(compiled.lark)
    texts = [walk(matcher, random, steps=5000) for _ in range(100)]
    assert compiled.deferred == ()
    assert [text for text in texts if not compiled.validator.is_valid(text)] == []


def test_number_bounds_are_exact():
    random = Random(0)

    def number():
        return float(f"{random.randint(-999, 999)}e{random.choice([-9, -3, -2, -1, 0, 0, 1, 18])}")

    for _ in range(150):
        low, high = sorted([number(), number()])
        schema = {
            random.choice(["minimum", "exclusiveMinimum"]): low,
            random.choice(["maximum", "exclusiveMaximum"]): high,
        }
        compiled = compile_schema(schema)
        matcher = start(compiled.lark)
        for value in [low, high, 0, *(number() for _ in range(20))]:
            for text in (repr(value), f"{value:.3e}" if value else "0.0", f"{value:.9f}"):
                assert accepts(matcher, text) == compiled.validator.is_valid(text), (schema, text)
