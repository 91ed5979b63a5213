import json

import pytest

from grammars import compile_arguments, compile_schema
from grammars.turn.spelling import Speller, needs_respelling, respell
from tests.support.matching import accepts, start

INT, NUMBER, UNITS = {"type": "integer"}, {"type": "number"}, {"enum": ["celsius", "MW", "MB", "-5", "a b", "a_b"]}


@pytest.mark.parametrize(
    ("schema", "written", "sent"),
    [
        (INT, "4.0", "4"),
        (INT, "5E+3", "5000"),
        (INT, "-0.0", "0"),
        (INT, "1e30", "1" + "0" * 30),
        (INT, "+007", "7"),
        (NUMBER, "4.0", "4.0"),
        (NUMBER, "250e-9", "250e-9"),
        (NUMBER, "-.50", "-0.50"),
        (NUMBER, "5.", "5"),
        (NUMBER, "-1/3", "-0." + "3" * 20),
        (INT, "12/4", "3"),
        ({"items": {"anyOf": [INT, {"type": "null"}]}}, "[1,500.0,null]", "[1,500,null]"),
        ({"properties": {"a": INT}}, '{\n "b": 1.0,\n "a": 1.0,\n}', '{\n "b": 1.0,\n "a": 1\n}'),
        (UNITS, '"Celsius"', '"celsius"'),
        *(({"format": "date"}, f'"{day}"', '"2027-03-05"') for day in ("5 March 2027", "Mar 5th, 2027", "2027/3/5")),
        *(({"format": "date"}, f'"{day}"', f'"{day}"') for day in ("03/05/2027", "30 February 2027", "March 5")),
        ({"format": "date-time"}, '"2027-03-05 10:00:00Z"', '"2027-03-05T10:00:00Z"'),
        ({"format": "date-time"}, '"2027-03-05 10:00Z"', '"2027-03-05T10:00:00Z"'),
        ({"items": INT}, "[1, 2,]", "[1, 2]"),
        ({"properties": {"a": INT}}, '{\n "a": null,\n "b": 1,\n "b": 1\n}', '{\n "b": 1\n}'),
        (UNITS, '"mb"', '"MB"'),
        *((UNITS, text, text) for text in ('"mW"', '"Mb"', '"5"', '"a-b"')),
        ({}, '"a\nb\\d\\users\\\'\\u00e9\\\\n"', r""" "a\nb\\d\\users'\u00e9\\n" """.strip()),
    ],
)
def test_only_spellings_change_whole_or_in_pieces(schema, written, sent):
    compiled = compile_schema(schema, "lenient")
    assert accepts(start(compiled.lark), written)
    assert respell(written, compiled.outline) == (sent, None)
    speller = Speller(compiled.outline)
    parts = [part for char in written for part in speller.feed(char)] + speller.feed("", last=True)
    assert "".join(part.text for part in parts) == sent
    assert sent == written or needs_respelling(written) or not compiled.validator.is_valid(written)


@pytest.mark.parametrize(
    "value", ["1/0", "12:30", "2,500.5", "9" * 401, "1e-9999", "4.00000000000000000001", '1, "a": 2']
)
def test_what_has_no_sure_spelling_is_a_problem(value):
    compiled, written = compile_schema({"additionalProperties": INT}, "lenient"), f'{{"a": {value}}}'
    text, problem = respell(written, compiled.outline)
    assert accepts(start(compiled.lark), written)
    assert "a" in problem
    assert json.loads(text).keys() == {"a"}
    assert needs_respelling(written) or not compiled.validator.is_valid(written)


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        ({"type": ["integer", "string"]}, '"42"'),
        (INT, '"007"'),
        (INT, "[1, 2]"),
        (INT, "[null]"),
        (INT, '["many"]'),
        ({"type": "string"}, "true"),
        ({"type": "string"}, "0." + "3" * 40),
        ({"format": "time"}, '"15:00"'),
        ({"properties": {"a": {"type": ["integer", "null"]}}}, '{"a": null, "b": null}'),
        ({"properties": {"a": INT}, "required": ["a"]}, '{"a": null}'),
        ({"properties": {"name": {}}, "required": ["name"]}, '{"Name": "Jo"}'),
        ({"properties": {"-a": INT}, "additionalProperties": False}, '{"-A": 1}'),
        ({"properties": {"a_b": INT, "aB": INT}, "additionalProperties": False}, '{"AB": 1}'),
    ],
)
def test_what_is_valid_or_uncertain_stays_as_written(schema, written):
    speller = Speller(compile_schema(schema, "lenient").outline)
    assert (speller.whole(written), speller.respelled) == (written, [])


@pytest.mark.parametrize(("again", "is_same"), [("[1.0]", True), ("[true]", False), ("null", False)])
def test_of_a_key_that_is_given_twice_the_first_is_kept(again, is_same):
    text, problem = respell(f'{{"a": [1], "a": {again}, "b": 2}}', compile_schema({}, "lenient").outline)
    assert (text, problem) == ('{"a": [1], "b": 2}', None if is_same else 'at /a: the key "a" is given twice')


def test_each_change_of_value_is_recorded():
    schema = {"properties": {"size": INT, "n": INT, "id": {"type": "string"}, "note": {}}, "required": ["note"]}
    speller = Speller(compile_arguments(schema, mode="lenient").outline)
    assert speller.whole('{"Size": 4.0, "n": ["7"], "id": 007}') == '{"size": 4, "n": 7, "id": "007", "note": null}'
    renamed = [("/Size", "4", None), ("/size", None, "4")]
    assert speller.respelled == [*renamed, ("/n", '["7"]', "7"), ("/id", "7", '"007"'), ("/note", None, "null")]
