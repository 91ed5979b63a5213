"""A client's Lark or regex grammar, inside a call's one string."""

import json
from random import Random

import pytest

from grammars import SchemaError
from grammars.custom import compile_custom
from grammars.schema.notation import JSON
from tests.support.custom import PATCH, SUMS
from tests.support.matching import accepts, spell, start, walk

CASES = {
    "patch": ("lark", PATCH, ['*** Begin\n*** Add: a "b".py\n+x\\y <i>\n+\n*** End'], ["*** Begin\n*** End", "x"]),
    "recursive": ("lark", SUMS, ['1 + (2.5-"a\\"b")', "CALL #hm\n+\t1 "], ["1 +", "(1"]),
    "counts": ("lark", 'start: ("a".."c") ~ 2..3 "!"{1,2}\r\n%ignore " "\r\n', ["ab!", "a b c!!"], ["a!", "ad!"]),
    "regex": ("regex", r'^\d{2}"\n(é|\\)$', ['12"\né', '12"\n\\'], ["12", '12"\néé']),
}


@pytest.mark.parametrize(("syntax", "definition", "valid", "invalid"), CASES.values(), ids=CASES)
def test_the_grammar_is_enforced(syntax, definition, valid, invalid):
    compiled, random = compile_custom(syntax, definition, JSON), Random(0)
    matcher, texts = start(compiled.lark), [spell({"input": text}) for text in valid + invalid]
    expected = [True] * len(valid) + [False] * len(invalid)
    assert [accepts(matcher, text) for text in texts] == expected
    assert [compiled.validator.is_valid(text) for text in texts] == expected
    assert "leaves its grammar" in compiled.validator.explain(texts[-1])
    for text in filter(None, [walk(matcher, random) for _ in range(20)]):
        assert json.loads(text).keys() == {"input"}


@pytest.mark.parametrize(
    ("definition", "says"),
    [
        ('start: "a" <[100257]>', "'<' is not allowed"),
        ('start: "a" first_call', "does not define `first_call`"),
        ("start: x\nx[max_tokens=3]: /a+/", "line 2"),
        ('start: x\nx[stop="b"]: /a+/', "line 2"),
        ('%llguidance {}\nstart: "a"', "line 1"),
        ("start: %json {}", "not allowed"),
        ("%import secrets.KEY\nstart: KEY", "common"),
        ("start: /(/", "regular expression"),
        (r"start: /(a)\1/", "cannot enforce"),
        ('start: ("a"', "not allowed"),
        ("", "`start`"),
    ],
)
def test_what_could_reach_outside_the_input_is_refused(definition, says):
    with pytest.raises(SchemaError, match=says):
        compile_custom("lark", definition, JSON)
