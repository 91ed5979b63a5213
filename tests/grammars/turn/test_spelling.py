import json

import pytest

from grammars import compile_schema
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


def test_an_iso_time_is_led_to_its_end_and_may_hold_any_digits():
    matcher = start(compile_schema({"format": "date-time"}, "lenient").lark)
    texts = ["2027-03-05", "2027-03-05T10:00:00", "2027-02-30T25:00:00Z", "2027-03-05 03:00 PM", "tomorrow"]
    assert [accepts(matcher, f'"{text}"') for text in texts] == [False, False, True, True, True]
