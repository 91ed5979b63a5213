"""What compiled schemas accept and refuse."""

import re
import subprocess
import sys

import pytest

from grammars import SchemaError, Unsatisfiable, compile_arguments, compile_schema
from tests.support.matching import accepts, spell, start
from tests.support.processes import ROOT

INT, TEXT = {"type": "integer"}, {"type": "string"}
DRAFT_4, DRAFT_7 = ({"$schema": f"http://json-schema.org/draft-0{n}/schema#"} for n in (4, 7))
A_B = {"properties": {"a": INT, "b": TEXT}, "required": ["a"]}
TREE = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#"}}, "n": INT}}

EXACT = {
    "any order": (A_B, [{"b": "x", "a": 1}, {"z": 0, "a": 1}], [{"b": "x"}, {"a": "1"}]),
    "recursion": (TREE, [{"kids": [{"n": 1, "kids": []}]}], [{"kids": [{"n": "1"}]}]),
    "anchor": ({"$defs": {"x": {"$anchor": "n", **INT}}, "items": {"$ref": "#n"}}, [[1]], [["1"]]),
    "escaped pointer": ({"$defs": {"a/b c": INT}, "$ref": "#/$defs/a~1b%20c"}, [1], ["1"]),
    "allOf": ({"allOf": [A_B, {"required": ["b"]}]}, [{"b": "", "a": 1}], [{"a": 1}]),
    "overlapping oneOf": ({"oneOf": [INT, {"minimum": 2}]}, [1, 2.5, "x"], [3, 1.5]),
    "not": ({"not": {"enum": ["a", 1, [1]]}}, ["b", 2, [2]], ["a", 1, 1.0, [1]]),
    "if": (
        {"if": {"properties": {"k": {"const": 1}}}, "then": {"required": ["a"]}, "else": {"required": ["b"]}},
        [{"a": 0, "k": 1}, {"b": 0, "k": 2}],
        [{"b": 0, "k": 1}, {"k": 2}],
    ),
    "dependencies": ({"dependencies": {"a": ["b"]}}, [{"b": 1}, {"a": 1, "b": 1}], [{"a": 1}]),
    "key patterns": (
        {"patternProperties": {"^x": INT}, "additionalProperties": TEXT},
        [{"x1": 1, "y": ""}],
        [{"x": ""}],
    ),
    "key names": ({"propertyNames": {"maxLength": 1}}, [{"a": 1}], [{"ab": 1}]),
    "key count": (
        A_B | {"minProperties": 2, "maxProperties": 2},
        [{"b": "", "a": 1}],
        [{"a": 1}, {"a": 1, "b": "", "c": 1}],
    ),
    "old tuple": ({"items": [INT, TEXT], "additionalItems": False}, [[1], [1, ""]], [[""], [1, "", 1]]),
    "contains": ({"contains": INT, "maxContains": 1}, [["", 1, ""]], [[""], [1, 2]]),
    "unique enum": ({"items": {"enum": ["a", "b"]}, "uniqueItems": True}, [["b", "a"]], [["a", "a"]]),
    "multiples": ({"multipleOf": 7}, [-14, 0, 700], [8, -8]),
    "cents": ({"multipleOf": 0.01}, [19.99, 3], [0.001]),
    "lookahead": ({"pattern": r"^(?!tmp)(?=.*\d)\w+$"}, ["a1"], ["tmp1", "ab"]),
    "unicode class": ({"pattern": r"^\p{Lu}\p{Ll}+$"}, ["Éé"], ["éÉ"]),
    "letters": ({"pattern": r"^[\p{L}\p{N} ]{1,64}$"}, ["世界 é1"], ["a-b", ""]),
    "a letter somewhere": ({"pattern": r"\p{L}"}, ["1é"], ["1"]),
    "escapes in a class": ({"pattern": r'^["\\\n]$'}, ['"', "\\", "\n"], ["n"]),
    "python pattern": ({"pattern": r"(?i)\A(?P<x>[\w-.]{,2})\Z"}, ["A.", "-"], ["abc"]),
    "date": ({"format": "date"}, ["2024-02-29", "2000-02-29"], ["2023-02-29", "1900-02-29"]),
    "length in characters": ({"maxLength": 2}, ["🦊\n"], ["abc"]),
    "draft 4 bound": (DRAFT_4 | INT | {"minimum": 0, "exclusiveMinimum": True}, [1], [0]),
    "draft 7 $ref": (DRAFT_7 | {"$ref": "#/definitions/n", "maximum": 1, "definitions": {"n": INT}}, [5], [""]),
    "nullable": ({"type": "STRING", "enum": ["a"], "nullable": True}, ["a", None], ["b"]),
    "required flag": ({"properties": {"a": INT | {"required": True}}}, [{"a": 1}], [{}]),
    "unset and unknown": ({"type": "str", "enum": None, "format": "colour", "x": 1, "minLength": "1"}, ["a"], [""]),
}


@pytest.mark.parametrize(("schema", "valid", "invalid"), EXACT.values(), ids=EXACT)
def test_grammar_and_validator_are_exact(schema, valid, invalid):
    compiled = compile_schema(schema)
    matcher, expected = start(compiled.lark), [True] * len(valid) + [False] * len(invalid)
    assert [accepts(matcher, spell(value)) for value in valid + invalid] == expected
    assert [compiled.validator.is_valid(spell(value)) for value in valid + invalid] == expected
    assert compiled.deferred == ()


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (A_B, '{"a": 1, "a": 2}'),
        (A_B, '{"a": 1, "\\u0061": "x"}'),
        ({}, "1e999"),
        ({}, "0." + "3" * 21),
        ({}, "1" * 81),
        ({}, '"\\ud800"'),
        ({}, "[1,  2]"),
        ({}, "[\n\n1]"),
        ({"exclusiveMaximum": 1}, "0.99999999999999999999"),
    ],
)
def test_spellings_that_are_refused(schema, text):
    assert not accepts(start(compile_schema(schema).lark), text)


@pytest.mark.parametrize("text", ['{"a":1,"b":"\\u00e9\\/"}', '{\n  "b": "\\ud83e\\udd8a",\n  "a": 1\n}'])
def test_a_model_keeps_its_own_spacing_and_escapes(text):
    assert accepts(start(compile_arguments(A_B).lark), text)


WIDE = {"properties": {f"k{n}": INT for n in range(100)}, "required": ["k99"]}


@pytest.mark.parametrize(
    ("schema", "valid", "text", "deferred"),
    [
        ({"properties": {"x": {"uniqueItems": True}}}, {"x": [1, 2]}, '{"x": [1, 1]}', "#/properties/x: uniqueItems"),
        ({"pattern": r"^(.)\1$"}, "aa", '"ab"', "#: pattern"),
        (WIDE, {f"k{n}": n for n in reversed(range(100))}, '{"k99": 1, "k80": 1, "k80": 2}', "#: presence"),
    ],
)
def test_the_validator_decides_what_is_deferred(schema, valid, text, deferred):
    compiled = compile_schema(schema)
    assert compiled.deferred[0].startswith(deferred)
    assert accepts(start(compiled.lark), spell(valid))
    assert accepts(start(compiled.lark), text)
    assert not compiled.validator.is_valid(text)
    assert compiled.validator.explain(text)


@pytest.mark.parametrize(
    ("schema", "allowed", "invented"),
    [
        (A_B, {"a": 1}, {"a": 1, "z": 1}),
        ({"allOf": [A_B, {"properties": {"c": INT}}]}, {"c": 1, "a": 1}, {"a": 1, "z": 1}),
        (A_B | {"required": ["unlisted"]}, {"unlisted": 1}, {"unlisted": 1, "z": 1}),
        ({"anyOf": [A_B, {"properties": {"c": INT}, "required": ["c"]}]}, {"a": 1, "c": 1}, {"c": 1, "z": 1}),
        ({"properties": {"map": {"type": "object", "properties": {}}}}, {"map": {"z": 1}}, {"z": 1}),
        (A_B | {"minProperties": 3}, {"a": 1, "b": "", "z": 1}, []),
        (A_B | {"additionalProperties": True}, {"a": 1, "z": 1}, []),
        ({"type": "object", "not": {"properties": {"a": INT}, "required": ["a"]}}, {"z": 1}, []),
        ({"type": "object"}, {"z": 1}, []),
    ],
)
def test_arguments_get_no_invented_keys(schema, allowed, invented):
    matcher = start(compile_arguments(schema).lark)
    assert accepts(matcher, spell(allowed))
    assert not accepts(matcher, spell(invented))


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("schema", "pointer", "says"),
    [
        ("object", "", "not a string"),
        ({"properties": {"a/b": 3}}, "/properties/a~1b", "not a number"),
        ({"items": {"minimum": "low"}}, "/items/minimum", "number"),
        ({"required": [1]}, "/required", "names"),
        ({"pattern": "("}, "/pattern", "unmatched"),
        ({"items": {"$ref": "#/$defs/gone"}}, "/items/$ref", "points to nothing"),
        ({"$ref": "https://schemas.invalid/a.json"}, "/$ref", "never fetched"),
        ({"$ref": "#"}, "", "back to itself"),
        ({"const": float("nan")}, "/const", "cannot write"),
        ({"const": "\ud800"}, "", "surrogate"),
        (nested(300), "", "nested"),
        ({"enum": list(range(300_000))}, "", "more than"),
    ],
    ids=range(12),
)
def test_bad_schemas(schema, pointer, says):
    with pytest.raises(SchemaError, match=says) as raised:
        compile_schema(schema)
    assert raised.value.pointer == pointer


@pytest.mark.parametrize(
    ("value", "pointer"),
    [
        (INT | {"minimum": 1.2, "maximum": 1.8}, "/properties/a"),
        (TEXT | {"pattern": "^a{5}$", "maxLength": 3}, "/properties/a"),
        ({"$ref": "#"}, ""),
    ],
)
def test_unsatisfiable_schemas(value, pointer):
    schema = {"type": "object", "properties": {"a": value}}
    assert accepts(start(compile_schema(schema).lark), "{}")
    with pytest.raises(Unsatisfiable) as raised:
        compile_schema(schema | {"required": ["a"]})
    assert raised.value.pointer == pointer


def unions(keyword, levels):
    def level(n):
        return {keyword: [{"$ref": f"#/$defs/{n - 1}", "required": [f"{side}{n}"]} for side in "ab"]} if n else A_B

    return {"$defs": {str(n): level(n) for n in range(levels + 1)}, "$ref": f"#/$defs/{levels}"}


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_nested_unions_do_not_blow_up(keyword):
    compiled = compile_schema(unions(keyword, 25))
    assert len(compiled.lark) < 100_000
    assert accepts(start(compiled.lark), spell({"a": 1} | {f"b{n}": 0 for n in range(1, 26)}))


def test_a_large_discriminated_union_stays_exact():
    cases = [
        {"type": "object", "properties": {"k": {"const": n}, "v": {"const": -n}}, "required": ["k"]} for n in range(100)
    ]
    compiled = compile_schema({"oneOf": cases})
    assert compiled.deferred == ()
    assert [accepts(start(compiled.lark), spell({"v": v, "k": 7})) for v in (-7, -8)] == [True, False]


def test_a_long_chain_of_references_does_not_overflow_llguidance():
    links = {str(n): {"properties": {"next": {"$ref": f"#/$defs/{(n + 1) % 3000}"}}} for n in range(3000)}
    assert accepts(start(compile_schema({"$defs": links, "$ref": "#/$defs/0"}).lark), '{"next": {"next": {}}}')


def test_the_library_stands_alone():
    heavy = {"gateway", "torch", "fastapi", "transformers"}
    code = f"import sys, grammars.turn.read.turn; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_documented_example(capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/schemas.md").read_text(), re.DOTALL)[1])
    assert capsys.readouterr().out == 'at /tags: "a" is a duplicate; list each item only once\n'


@pytest.mark.parametrize(
    ("member", "text", "quick"),
    [
        ({"anyOf": [{"type": "string", "format": "date"}, {"maximum": 3}]}, "{}", True),
        ({}, "{}" + " " * 5000, False),
        ({"pattern": "a"}, "{}", False),
        ({"patternProperties": {"a": False}}, "{}", False),
        ({"$ref": "#"}, "{}", False),
        ({"unevaluatedProperties": False}, "{}", False),
    ],
)
def test_a_check_is_quick_only_where_nothing_in_it_can_run_away(member, text, quick):
    assert compile_schema({"properties": {"a": member}}).validator.is_quick(text) == quick
